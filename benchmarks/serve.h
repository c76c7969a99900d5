/* For each count on standard input, prints the seconds that so many runs take. */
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
  for (long count; scanf("%ld", &count) == 1; fflush(stdout)) {
    double start = now();
    run(count);
    printf("%.9f\n", now() - start);
  }
  return 0;
}
