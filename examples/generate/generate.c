/* Continues a prompt greedily, and prints the new tokens' ids.
 *
 *   generate COUNT ID... */
#include <stdio.h>
#include <stdlib.h>

#include "decoder.h"

#define VOCABULARY (DECODER_LOGITS_ELEMENTS / DECODER_SEQUENCE_LENGTH_MAX)

static void check(decoder_status status) {
  if (status == DECODER_OK) return;
  fprintf(stderr, "%s\n", decoder_status_message(status));
  exit(1);
}

static int64_t ids[DECODER_INPUT_IDS_ELEMENTS], mask[DECODER_ATTENTION_MASK_ELEMENTS];
static float logits[DECODER_LOGITS_ELEMENTS];

/* Runs the tokens in `ids`, which joins them to the cache, and returns the likeliest next one. */
static int64_t step(decoder_args *args, int64_t count) {
  args->sequence_length = count;
  check(decoder_run(args));
  args->past_sequence_length += count;

  const float *last = logits + (count - 1) * VOCABULARY;
  int64_t best = 0;
  for (int64_t id = 1; id < VOCABULARY; id++)
    if (last[id] > last[best]) best = id;
  return best;
}

int main(int argc, char **argv) {
  if (argc < 3) return fputs("usage: generate COUNT ID...\n", stderr), 2;
  for (size_t i = 0; i < DECODER_ATTENTION_MASK_ELEMENTS; i++) mask[i] = 1;
  decoder_args args = {.input_ids = ids, .attention_mask = mask, .logits = logits};
  args.arena = malloc(args.arena_bytes = DECODER_ARENA_BYTES);
  args.state = malloc(DECODER_STATE_BYTES);
  check(decoder_reset_state(args.state));

  /* A prompt may be longer than one run takes. */
  int64_t next = 0, count = 0;
  for (int i = 2; i < argc; i++) {
    ids[count++] = atoll(argv[i]);
    if (count == DECODER_SEQUENCE_LENGTH_MAX || i == argc - 1) next = step(&args, count), count = 0;
  }
  for (int left = atoi(argv[1]); left > 0; left--) {
    printf("%lld\n", (long long)(ids[0] = next));
    if (left > 1) next = step(&args, 1);
  }
  free(args.state);
  free(args.arena);
  return 0;
}
