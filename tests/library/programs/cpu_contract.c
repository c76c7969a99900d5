/* What the header promises on a CPU. */
#include "expect.h"
#include "hand.h"

static float output[M * N];
static const float untouched[M * N];

static hand_mm_args arguments(int threads) {
  hand_mm_args args = {0};
  args.a = a, args.b = b, args.output = output, args.rows = M;
  OK(hand_mm_workspace_bytes(&args, threads, &args.workspace_bytes));
  args.workspace = (char *)malloc(args.workspace_bytes + 1) + 1; /* any alignment will do */
  memset(output, 0, sizeof output);
  return args;
}

static void finish(hand_mm_args *args, const float *expected) {
  OK(memcmp(output, expected, sizeof output));
  free((char *)args->workspace - 1);
}

#define REFUSED(change, status) \
  do { \
    hand_mm_args bad = args; \
    change; \
    EXPECT(hand_mm_run(&bad, NULL) == HAND_ERROR_##status); \
  } while (0)

static void refusals(void) {
  hand_mm_args args = arguments(1);
  EXPECT(hand_mm_run(NULL, NULL) == HAND_ERROR_NULL);
  REFUSED(bad.a = NULL, NULL);
  REFUSED(bad.b = NULL, NULL);
  REFUSED(bad.output = NULL, NULL);
  REFUSED(bad.a = (const float *)((uintptr_t)a + 2), ALIGNMENT);
  REFUSED(bad.rows = -1, SIZE);
  REFUSED(bad.rows = (int64_t)1 << 31, SIZE);
  REFUSED(bad.workspace_bytes--, WORKSPACE);
  REFUSED(bad.workspace = NULL, WORKSPACE);
  REFUSED(bad.workspace = output, OVERLAP);
  REFUSED(bad.a = output + M * N - 1, OVERLAP);
  REFUSED((bad.a_layout = (hand_layout){-1, {K, 1}}), LAYOUT);
  REFUSED((bad.a_layout = (hand_layout){0, {-K, 1}}), LAYOUT);
  REFUSED((bad.a_layout = (hand_layout){0, {K, 2}}), LAYOUT);
  REFUSED((bad.a_layout = (hand_layout){0, {K, 0}}), LAYOUT);
  REFUSED((bad.output_layout = (hand_layout){0, {N - 1, 1}}), LAYOUT);
  REFUSED((bad.a_layout = (hand_layout){0, {INT64_MAX, 1}}), TOO_LARGE);
  REFUSED((bad.a_layout = (hand_layout){0, {(int64_t)1 << 47, 1}}), TOO_LARGE);
  REFUSED((bad.a_layout = (hand_layout){INT64_MAX, {K, 1}}), TOO_LARGE);

  hand_window window;
  args.rows = 13;
  const hand_status unlucky = hand_mm_max_window(&args, &window);
  EXPECT(unlucky >= HAND_ERROR_REQUIREMENT);
  puts(hand_status_message(unlucky));
  for (int status = 0; status <= HAND_ERROR_NO_OPENCL; status++)
    EXPECT(strcmp(hand_status_message(status), hand_status_message(9999)) != 0);

  const hand_mm_args empty = {0};
  OK(hand_mm_run(&empty, NULL));
  finish(&args, untouched);
}

static void packing(void) {
  hand_mm_args args = arguments(1), weights = {0};
  size_t bytes, less;
  weights.b = b; /* and no rows */
  OK(hand_mm_packed_bytes(&weights, &bytes));
  hand_mm_packed *packed = malloc(bytes);
  EXPECT(hand_mm_pack(&weights, packed, bytes - 1) == HAND_ERROR_BUFFER);
  OK(hand_mm_pack(&weights, packed, bytes));
  REFUSED(bad.packed = (const hand_mm_packed *)b, PACKED);

  args.b = NULL, args.packed = packed;
  OK(hand_mm_workspace_bytes(&args, 1, &less));
  EXPECT(less < args.workspace_bytes);
  OK(hand_mm_run(&args, NULL));
  finish(&args, product);
  free(packed);
}

static void windows(void) {
  hand_mm_args args = arguments(1);
  hand_window whole, piece;
  OK(hand_mm_max_window(&args, &whole));
  EXPECT(whole.rank == 2 && whole.axes[0].end == M && whole.axes[0].step == 3 && whole.axes[1].end == N);

  const hand_range wrong[] = {{1, M, 3}, {0, 4, 3}, {0, M + 1, 3}, {-3, 3, 3}, {6, 3, 3}, {0, M, 1}};
  for (int i = 0; i < 6; i++) {
    piece = whole, piece.axes[0] = wrong[i];
    EXPECT(hand_mm_run(&args, &piece) == HAND_ERROR_WINDOW);
  }
  EXPECT(hand_split_window(&whole, 2, 0, 1, &piece) == HAND_ERROR_RANGE);
  EXPECT(hand_split_window(&whole, 0, 0, 0, &piece) == HAND_ERROR_RANGE);
  OK(hand_split_window(&whole, 0, 4, 5, &piece)); /* empty, as there are 4 steps */
  OK(hand_mm_run(&args, &piece));
  OK(memcmp(output, untouched, sizeof output));

  /* Of 4 steps in 3 pieces, the first takes 2. */
  const int edges[] = {0, 6, 9, M};
  for (int i = 0; i < 3; i++) {
    OK(hand_split_window(&whole, 0, i, 3, &piece));
    EXPECT(piece.axes[0].start == edges[i] && piece.axes[0].end == edges[i + 1]);
    OK(hand_mm_run(&args, &piece));
    OK(memcmp(output + edges[i + 1] * N, untouched, (size_t)(M - edges[i + 1]) * N * sizeof(float)));
  }
  finish(&args, product);
}

static void padding(void) {
  hand_mm_args args = arguments(1);
  hand_tensor_info info;
  hand_layout layout;
  int64_t elements;
  /* ACL's automatic padding: rows of 4 + 5 + 36, and planes of 4 + 3 + 4 rows. */
  OK(hand_padded_layout(4, (const int64_t[]){2, 7, 3, 5}, (hand_padding){4, 36, 4, 4}, &layout, &elements));
  EXPECT(layout.offset == 4 * 45 + 4 && elements == 2 * 7 * 11 * 45);
  OK(memcmp(layout.strides, (const int64_t[]){7 * 11 * 45, 11 * 45, 45, 1}, 4 * sizeof(int64_t)));
  EXPECT(hand_padded_layout(2, (const int64_t[]){1LL << 40, 1LL << 40}, (hand_padding){0, 0, 0, 0}, &layout, NULL) == HAND_ERROR_TOO_LARGE);

  OK(hand_padded_layout(2, (const int64_t[]){M, K}, (hand_padding){1, 3, 2, 2}, &args.a_layout, NULL));
  OK(hand_mm_describe(&args, "a", &info));
  EXPECT(info.rank == 2 && info.shape[0] == M && info.valid_end[1] == K && info.layout.strides[0] == 11);
  EXPECT(info.layout.offset == 13 && info.max_offset == 13 + (M - 1) * 11 + K - 1);
  EXPECT(info.border_before[1] == 1 && info.border_after[1] == 2);
  float *padded = malloc((size_t)(info.max_offset + 1) * sizeof(float));
  for (int m = 0; m < M; m++) memcpy(padded + 13 + m * 11, a + m * K, K * sizeof(float));
  args.a = padded;
  OK(hand_mm_run(&args, NULL));
  OK(hand_mm_describe(&args, "output", &info));
  EXPECT(info.layout.strides[0] == N && info.max_offset == M * N - 1);
  EXPECT(hand_mm_describe(&args, "c", &info) == HAND_ERROR_RANGE);

  /* The input and output are the left and right of one image. */
  static float image[M][K + N];
  for (int m = 0; m < M; m++) memcpy(image[m], a + m * K, K * sizeof(float));
  args.a = args.output = (float *)image;
  args.a_layout = (hand_layout){0, {K + N, 1}}, args.output_layout = (hand_layout){K, {K + N, 1}};
  OK(hand_mm_run(&args, NULL));
  for (int m = 0; m < M; m++) OK(memcmp(image[m] + K, product + m * N, N * sizeof(float)));
  finish(&args, product);
  free(padded);
}

static void backwards(void *self, void (*task)(void *, int), void *job, int tasks) {
  *(int *)self = tasks;
  while (tasks--) task(job, tasks);
}

static void ownThreads(void) {
  /* The window has 4 x 3 steps, so it is work for 12 threads at most. */
  const int counts[][2] = {{2, 2}, {4, 4}, {5, 5}, {6, 6}, {7, 7}, {12, 12}, {64, 12}};
  for (int i = 0; i < 7; i++) {
    int tasks = 0;
    const hand_threads threads = {counts[i][0], backwards, &tasks};
    hand_mm_args args = arguments(threads.count);
    args.workspace_bytes--;
    EXPECT(hand_mm_run_parallel(&args, NULL, &threads) == HAND_ERROR_WORKSPACE);
    args.workspace_bytes++;
    OK(hand_mm_run_parallel(&args, NULL, &threads));
    EXPECT(tasks == counts[i][1]);
    finish(&args, product);
  }
}

int main(void) {
  makeData();
  EXPECT(hand_kernel_at(0) == hand_mm_kernel() && !hand_kernel_at(1) && !hand_kernel_at(-1));
  refusals(), packing(), windows(), padding(), ownThreads();
  return 0;
}
