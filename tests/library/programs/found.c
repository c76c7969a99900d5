/* The C interface of test_found_sizes.py's selection. */
#include <assert.h>
#include <stdlib.h>

#include "net.h"

int main(void) {
  static float x[NET_X0_ELEMENTS], kept[40], joined[52];
  static int64_t places[60], count = -1;
  net_args args = {x, kept, places, joined, NULL, NULL, malloc(NET_ARENA_BYTES), NET_ARENA_BYTES};
  net_tensor tensor;
  assert(net_describe(&args, 1, &tensor) == NET_OK && tensor.shape[0] == NET_COUNT_MAX);
  assert(net_run(&args) == NET_OK);

  args.count = &count;
  x[0] = x[9] = 1;
  assert(net_run(&args) == NET_OK && count == 2 && kept[0] > 0 && kept[5] > 0);
  assert(net_describe(&args, 3, &tensor) == NET_OK && tensor.shape[1] == 5 && tensor.strides[0] == 5);

  for (int i = 0; i < NET_X0_ELEMENTS; i++) x[i] = 1;
  assert(net_run(&args) >= NET_ERROR_BAD_DATA && count == 12);
  assert(net_describe(&args, 1, &tensor) == NET_ERROR_SIZE);
  free(args.arena);
  return 0;
}
