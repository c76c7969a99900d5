/* Three ways to share a kernel among threads. */
#include <pthread.h>

#include "dw.h"

static void with_the_pool(vision_dw_args args) {
  vision_threads *threads;
  check(vision_threads_create(4, &threads)); /* link with -pthread */
  check(vision_dw_workspace_bytes(&args, threads->count, &args.workspace_bytes));
  args.workspace = malloc(args.workspace_bytes);
  check(vision_dw_run_parallel(&args, NULL, threads));
  vision_threads_destroy(threads);
  free(args.workspace);
}

/* Stands for the application's scheduler: it calls task(job, i) for each i, and waits for all. */
typedef struct {
  void (*task)(void *job, int i);
  void *job;
  int i;
} Call;

static void *call(void *self) {
  const Call *it = self;
  it->task(it->job, it->i);
  return NULL;
}

static void parallel_for(void *self, void (*task)(void *job, int i), void *job, int tasks) {
  pthread_t threads[4];
  Call calls[4];
  (void)self;
  for (int i = 0; i < tasks; i++) {
    calls[i] = (Call){task, job, i};
    if (pthread_create(&threads[i], NULL, call, &calls[i])) abort();
  }
  for (int i = 0; i < tasks; i++) pthread_join(threads[i], NULL);
}

static void with_own_threads(vision_dw_args args) {
  const vision_threads mine = {.count = 4, .run = parallel_for, .self = NULL};
  check(vision_dw_workspace_bytes(&args, mine.count, &args.workspace_bytes));
  args.workspace = malloc(args.workspace_bytes);
  check(vision_dw_run_parallel(&args, NULL, &mine));
  free(args.workspace);
}

/* Runs the i-th of 4 pieces, with a workspace of its own. */
static void run_piece(void *job, int i) {
  vision_dw_args args = *(const vision_dw_args *)job;
  vision_window whole, piece;
  check(vision_dw_max_window(&args, &whole));
  check(vision_split_window(&whole, 0, i, 4, &piece));
  check(vision_dw_workspace_bytes(&args, 1, &args.workspace_bytes));
  args.workspace = malloc(args.workspace_bytes);
  check(vision_dw_run(&args, &piece));
  free(args.workspace);
}

int main(void) {
  static float input[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) input[i] = pixel(i / CHANNELS / SIDE, i / CHANNELS % SIDE, i % CHANNELS);
  vision_dw_args args = arguments();
  args.input = input;

  with_the_pool(args);
  report("pool");
  with_own_threads(args);
  report("own threads");
  parallel_for(NULL, run_piece, &args, 4);
  report("windows");
  return 0;
}
