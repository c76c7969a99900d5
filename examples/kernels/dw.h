/* Data for the kernel `dw`, and the answer that it must give. */
#include <string.h>
#include <vision.h>

#include "../check.h"

enum { SIDE = 56, CHANNELS = 144, ELEMENTS = SIDE * SIDE * CHANNELS };
static float weights[3 * 3 * CHANNELS], bias[CHANNELS], output[ELEMENTS];

/* Multiples of 1/8, so that every sum is exact in any order. */
static float pixel(int y, int x, int c) { return (float)((y * 5 + x * 3 + c) % 17) / 8; }

static vision_dw_args arguments(void) {
  for (int i = 0; i < 3 * 3 * CHANNELS; i++) weights[i] = (float)(i % 5) / 8;
  for (int c = 0; c < CHANNELS; c++) bias[c] = (float)(c % 4 - 2);
  return (vision_dw_args){.weights = weights, .bias = bias, .output = output};
}

/* Compares the output with plain loops, then clears it. */
static void report(const char *what) {
  for (int i = 0; i < ELEMENTS; i++) {
    const int c = i % CHANNELS;
    float sum = bias[c];
    for (int tap = 0; tap < 9; tap++) {
      const int y = i / CHANNELS / SIDE + tap / 3 - 1, x = i / CHANNELS % SIDE + tap % 3 - 1;
      if (y >= 0 && y < SIDE && x >= 0 && x < SIDE) sum += pixel(y, x, c) * weights[tap * CHANNELS + c];
    }
    if (output[i] != (sum < 0 ? 0 : sum > 6 ? 6 : sum)) {
      fprintf(stderr, "%s: element %d is wrong\n", what, i);
      exit(1);
    }
  }
  printf("%s: ok\n", what);
  memset(output, 0, sizeof output);
}
