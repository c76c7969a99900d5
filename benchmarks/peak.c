/* The core's float32 peak. A run is CHAINS independent multiply-adds of VECTOR_BYTES each. */
#include "serve.h"

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

static volatile vector unknown;

static void run(long count) {
  vector sums[CHAINS], a = unknown, b = unknown;
  for (int i = 0; i < CHAINS; i++) sums[i] = unknown;
  while (count--)
#pragma unroll
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * a + b;
  for (int i = 0; i < CHAINS; i++) unknown = sums[i];
}

int main(void) { return serve(run); }
