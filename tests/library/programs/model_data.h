/* The data of the hand-written model in tests/support/handmade_model.py. */
#include "expect.h"
#include "net.h"

enum { ROWS = 10, COLUMNS = 16 };
typedef struct {
  float y[NET_GR_E_ELEMENTS];
  uint8_t flags[NET_GR_E_2_ELEMENTS];
} Outputs;

static float x[NET_INPUT_CLASS_ELEMENTS];
static int64_t addend = 3;
static Outputs expected;

static void makeModelData(void) {
  makeData();
  for (int i = 0; i < ROWS * COLUMNS; i++) {
    x[i] = (float)(i * 7 % 11 - 5);
    expected.y[i] = x[i] * (float)(i % COLUMNS + 1) + (float)addend;
  }
  for (int m = 0; m < ROWS; m++) expected.flags[m] = expected.y[m * COLUMNS] > 0;
}
