/* weights_file FILE...: opens each with both checks, and prints the statuses and then any first score. */
#include <stdio.h>
#include <stdlib.h>

#include "expect.h"
#include "net.h"

static float x[NET_X_ELEMENTS], gains[NET_INPUT_WEIGHTS_ELEMENTS], y[NET_Y_ELEMENTS];
static char arena[NET_ARENA_BYTES];

int main(int count, char **paths) {
  net_weights weights = {0};
  net_args args = {.x = x, .input_weights = gains, .y = y, .arena = arena, .arena_bytes = sizeof arena};
  for (int i = 0; i < NET_X_ELEMENTS; i++) x[i] = 1;
  for (int i = 0; i < NET_INPUT_WEIGHTS_ELEMENTS; i++) gains[i] = 1;
  EXPECT(net_run(&args) == NET_ERROR_NO_WEIGHTS);
  args.weights = &weights;
  EXPECT(net_weights_open(NULL, NET_CHECK_ALL, &weights) == NET_ERROR_NULL);
  EXPECT(net_weights_open(paths[1], NET_CHECK_ALL, NULL) == NET_ERROR_NULL);
  EXPECT(net_weights_view((char *)x + 1, NET_WEIGHTS_BYTES, NET_CHECK_ALL, &weights) == NET_ERROR_ALIGNMENT);
  net_weights_close(NULL);
  for (int i = 1; i < count; i++) {
    printf("%d ", net_weights_open(paths[i], NET_CHECK_HEADER, &weights));
    net_weights_close(&weights);
    const net_status status = net_weights_open(paths[i], NET_CHECK_ALL, &weights);
    EXPECT(net_run(&args) == (status ? NET_ERROR_NO_WEIGHTS : NET_OK));
    printf("%d %.9g\n", status, status ? 0 : y[0]);
    net_weights_close(&weights);
    EXPECT(net_run(&args) == NET_ERROR_NO_WEIGHTS);
  }
  return 0;
}
