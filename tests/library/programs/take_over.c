/* Threads take over each other's pieces of a large GEMM, and give the bits of one thread. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops.h"

enum { ROWS = 8191, SIDE = 64 };
static float a[ROWS * SIDE], b[SIDE * SIDE], alone[ROWS * SIDE], shared[ROWS * SIDE];

/* As if all cores but one were too slow to start. */
static void onlyOne(void *self, void (*task)(void *, int), void *job, int tasks) {
  task(job, *(int *)self % tasks);
}

static int agrees(ops_mm_args args, const ops_threads *threads) {
  memset(shared, 0, sizeof shared);
  args.output = shared;
  return !ops_mm_run_parallel(&args, NULL, threads) && !memcmp(alone, shared, sizeof alone);
}

int main(void) {
  ops_threads *pool;
  ops_mm_args args = {.a = a, .b = b, .output = alone, .rows = ROWS};
  for (int i = 0; i < ROWS * SIDE; i++) a[i] = b[i % (SIDE * SIDE)] = (float)(i % 97 + 1);
  if (ops_mm_workspace_bytes(&args, 3, &args.workspace_bytes)) return 1;
  args.workspace = malloc(args.workspace_bytes);
  if (ops_mm_run(&args, NULL) || ops_threads_create(3, &pool)) return 1;
  for (int i = 0; i < 3; i++) {
    const ops_threads one = {3, onlyOne, &i};
    printf("%d%d", agrees(args, &one), agrees(args, pool));
  }
  ops_threads_destroy(pool);
  free(args.workspace);
  return 0;
}
