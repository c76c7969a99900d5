/* Several threads share a pool, with pauses long enough for its workers to sleep. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <time.h>

#include "expect.h"
#include "hand.h"

static hand_threads *pool;

static void *user(void *unused) {
  float output[M * N];
  hand_mm_args args = {0};
  args.a = a, args.b = b, args.output = output, args.rows = M;
  OK(hand_mm_workspace_bytes(&args, pool->count, &args.workspace_bytes));
  args.workspace = malloc(args.workspace_bytes);
  for (int i = 0; i < 100; i++) {
    memset(output, 0, sizeof output);
    OK(hand_mm_run_parallel(&args, NULL, pool));
    OK(memcmp(output, product, sizeof output));
    if (i % 25 == 0) nanosleep(&(struct timespec){0, 5000000}, NULL);
  }
  free(args.workspace);
  return unused;
}

/* Returns only once every task has started, which takes as many threads. */
static void meet(void *barrier, int index) {
  (void)index;
  pthread_barrier_wait(barrier);
}

int main(void) {
  makeData();
  EXPECT(hand_threads_create(0, &pool) == HAND_ERROR_RANGE && !pool);
  for (int count = 1; count <= 5; count += 2) {
    pthread_t users[3];
    pthread_barrier_t barrier;
    OK(hand_threads_create(count, &pool));
    for (int i = 0; i < 3; i++) OK(pthread_create(&users[i], NULL, user, NULL));
    for (int i = 0; i < 3; i++) OK(pthread_join(users[i], NULL));
    OK(pthread_barrier_init(&barrier, NULL, (unsigned)count));
    pool->run(pool->self, meet, &barrier, count);
    hand_threads_destroy(pool);
  }
  hand_threads_destroy(NULL);
  return 0;
}
