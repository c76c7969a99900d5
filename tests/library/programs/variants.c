/* Reads the operands of an int8 GEMM, and prints what a kernel and a model choose and compute. */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"
#include "ops.h"

static int8_t a[NET_X_ELEMENTS], b[32 * 24], outputs[2][NET_Y_ELEMENTS];
static char arena[NET_ARENA_BYTES];

int main(void) {
  const net_args model = {a, outputs[0], arena, sizeof arena};
  ops_mm_args kernel = {.a = a, .b = b, .output = outputs[1]};
  if (!fread(a, sizeof a, 1, stdin) || !fread(b, sizeof b, 1, stdin)) return 1;
  if (ops_mm_workspace_bytes(&kernel, 1, &kernel.workspace_bytes)) return 2;
  kernel.workspace = malloc(kernel.workspace_bytes);
  if (net_run(&model) || ops_mm_run(&kernel, NULL)) return 3;
  printf("%s\n%s\n", net_variant(), ops_variant());
  return !fwrite(outputs, sizeof outputs, 1, stdout);
}
