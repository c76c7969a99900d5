/* classify WEIGHTS: prints the model's scores for a white image. */
#include <net.h>
#include <stdio.h>

static float image[NET_IMAGE_ELEMENTS], scores[NET_SCORES_ELEMENTS];
static char arena[NET_ARENA_BYTES];

int main(int argc, char **argv) {
  const char *path = argc > 1 ? argv[1] : "net.weights";
  net_args args = {.image = image, .scores = scores, .arena = arena, .arena_bytes = sizeof arena};
  for (int i = 0; i < NET_IMAGE_ELEMENTS; i++) image[i] = 1;

  net_weights weights;
  net_status status = net_weights_open(path, NET_CHECK_ALL, &weights);
  args.weights = &weights;
  if (status == NET_OK) status = net_run(&args);
  net_weights_close(&weights);

  if (status != NET_OK) {
    fprintf(stderr, "%s: %s\n", path, net_status_message(status));
    return 1;
  }
  for (int i = 0; i < NET_SCORES_ELEMENTS; i++) printf("%g\n", scores[i]);
  return 0;
}
