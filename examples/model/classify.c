/* Prints the model's scores for a white image. */
#include <net.h>
#include <stdio.h>

static float image[NET_IMAGE_ELEMENTS], scores[NET_SCORES_ELEMENTS];
static char arena[NET_ARENA_BYTES];

int main(void) {
  for (int i = 0; i < NET_IMAGE_ELEMENTS; i++) image[i] = 1;

  net_args args = {.image = image, .scores = scores, .arena = arena, .arena_bytes = sizeof arena};
  const net_status status = net_run(&args);
  if (status != NET_OK) {
    fprintf(stderr, "%s\n", net_status_message(status));
    return 1;
  }
  for (int i = 0; i < NET_SCORES_ELEMENTS; i++) printf("%g\n", scores[i]);
  return 0;
}
