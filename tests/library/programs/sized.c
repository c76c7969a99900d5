/* The C interface of support/sized_networks.py's cached_attention. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

int main(void) {
  static float x[NET_X0_ELEMENTS], y[NET_Y0_ELEMENTS];
  unsigned char *state = malloc(NET_STATE_BYTES + 8), *before = malloc(NET_STATE_BYTES);
  net_args args = {x, y, 3, 2, state, malloc(NET_ARENA_BYTES), NET_ARENA_BYTES}, bad;
  net_tensor tensor;
  assert(NET_TOKENS_MAX == 8 && NET_PAST_MAX == 24 && net_state_bytes() == 32 * 16 * sizeof(float));
  assert(net_describe(&args, 1, &tensor) == NET_OK && tensor.shape[0] == 3 && tensor.elements == 48);
  assert(net_describe(&args, 3, &tensor) == NET_OK && tensor.shape[0] == 5 && tensor.port == -2);
  assert(net_describe(&args, 4, &tensor) == NET_ERROR_RANGE);
  assert(net_describe(NULL, 0, &tensor) == NET_ERROR_NULL);
  assert(net_entry_at(NET_ENTRY)->size_count == 2 && !net_entry_at(1) && !net_layer_count(1));

  for (int i = 0; i < NET_X0_ELEMENTS; i++) x[i] = y[i] = 1;
  memset(state, 1, NET_STATE_BYTES);
  memcpy(before, state, NET_STATE_BYTES);
#define REFUSED(change, status) (bad = args, bad.change, assert(net_run(&bad) == status))
  REFUSED(tokens = 0, NET_ERROR_SIZE);
  REFUSED(tokens = 9, NET_ERROR_SIZE);
  REFUSED(past = -1, NET_ERROR_SIZE);
  REFUSED(past = INT64_MAX, NET_ERROR_SIZE);
  REFUSED(past = 10, NET_ERROR_SIZE); /* the condition */
  REFUSED(state = NULL, NET_ERROR_NULL);
  REFUSED(state = state + 1, NET_ERROR_ALIGNMENT);
  REFUSED(state = args.arena, NET_ERROR_OVERLAP);
  REFUSED(y0 = x + 47, NET_ERROR_OVERLAP);
  assert(!memcmp(before, state, NET_STATE_BYTES) && !memcmp(x, y, sizeof y));

  /* A run writes its own rows of the cache and of the output, and no others. */
  assert(net_run(&args) == NET_OK && y[47] != 1 && y[48] == 1);
  for (int row = 0; row < 32; row++) assert(!!memcmp(before, state + 64 * row, 64) == (2 <= row && row < 5));
  assert(net_reset_state(state) == NET_OK && !state[NET_STATE_BYTES - 1]);
  free(state), free(before), free(args.arena);
  return 0;
}
