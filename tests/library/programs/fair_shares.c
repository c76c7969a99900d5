/* Prints how many elements of a small GEMM's output each of three tasks writes. */
#include <stdio.h>
#include <stdlib.h>

#include "ops.h"

enum { MOST = 256, SIDE = 64 };
static float a[MOST * SIDE], b[SIDE * SIDE], output[MOST * SIDE];

static void counting(void *self, void (*task)(void *, int), void *job, int tasks) {
  (void)self;
  for (int i = 0; i < tasks; i++) {
    int written = 0;
    for (int j = 0; j < MOST * SIDE; j++) output[j] = 1;
    task(job, i);
    for (int j = 0; j < MOST * SIDE; j++) written += output[j] == 0;
    printf("%d\n", written);
  }
}

int main(int argc, char **argv) {
  const ops_threads threads = {3, counting, NULL};
  ops_mm_args args = {.a = a, .b = b, .output = output, .rows = atoi(argv[argc - 1])};
  if (ops_mm_workspace_bytes(&args, threads.count, &args.workspace_bytes)) return 1;
  args.workspace = malloc(args.workspace_bytes);
  return ops_mm_run_parallel(&args, NULL, &threads) != OPS_OK;
}
