/* For each "COUNT SAMPLES" on standard input, prints the least seconds that COUNT runs took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static double now(void) {
  struct timespec time;
  if (clock_gettime(CLOCK_MONOTONIC, &time)) fail("no clock");
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int serve(void (*run)(long count)) {
  for (long count, samples; scanf("%ld %ld", &count, &samples) == 2; fflush(stdout)) {
    double least = 0;
    for (long i = 0; i < samples; i++) {
      double start = now();
      run(count);
      double spent = now() - start;
      if (i == 0 || spent < least) least = spent;
    }
    printf("%.9f\n", least);
  }
  return 0;
}
