/* Multiplies two rows by a matrix of weights. */
#include <vision.h>

#include "../check.h"

static float a[2 * 1280], b[1280 * 1000], output[2 * 1000];

int main(void) {
  for (int i = 0; i < 2 * 1280; i++) a[i] = 1;
  for (int i = 0; i < 1280 * 1000; i++) b[i] = 1;
  vision_fc_args args = {.a = a, .b = b, .output = output, .rows = 2};

  size_t bytes; /* Packing is optional, and pays when weights are reused. */
  check(vision_fc_packed_bytes(&args, &bytes));
  vision_fc_packed *packed = malloc(bytes);
  check(vision_fc_pack(&args, packed, bytes));
  args.packed = packed;

  check(vision_fc_workspace_bytes(&args, 1, &args.workspace_bytes));
  args.workspace = malloc(args.workspace_bytes);
  check(vision_fc_run(&args, NULL));
  printf("%g\n", output[0]); /* 1280 */
  free(args.workspace);
  free(packed);
  return 0;
}
