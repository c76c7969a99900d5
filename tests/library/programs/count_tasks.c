/* Prints into how many tasks run_parallel cuts a GEMM of so many rows, given 8 threads. */
#include <stdio.h>
#include <stdlib.h>

#include "ops.h"

static void count(void *self, void (*task)(void *, int), void *job, int tasks) {
  (void)task, (void)job;
  *(int *)self = tasks;
}

int main(int argc, char **argv) {
  static float a[1024 * 64], b[64 * 64], output[1024 * 64];
  int tasks = 0;
  const ops_threads threads = {8, count, &tasks};
  ops_mm_args args = {.a = a, .b = b, .output = output, .rows = atoi(argv[argc - 1])};
  if (ops_mm_workspace_bytes(&args, threads.count, &args.workspace_bytes)) return 1;
  args.workspace = malloc(args.workspace_bytes);
  return ops_mm_run_parallel(&args, NULL, &threads) || printf("%d", tasks) < 0;
}
