/* Checks, and the data of the hand-written GEMM in tests/support/handmade.py. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
  do { \
    if (!(condition)) { \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      exit(1); \
    } \
  } while (0)
#define OK(call) EXPECT((call) == 0)

enum { M = 11, N = 10, K = 6 };
static float a[M * K], b[K * N], product[M * N];

/* Small integers, so that every sum is exact. */
static inline void makeData(void) {
  for (int i = 0; i < M * K; i++) a[i] = (float)(i * 7 % 11 + 1);
  for (int i = 0; i < K * N; i++) b[i] = (float)(i * 5 % 13 + 1);
  for (int i = 0; i < M * N; i++)
    for (int k = 0; k < K; k++) product[i] += a[i / N * K + k] * b[k * N + i % N];
}
