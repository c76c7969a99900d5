/* What the header promises on OpenCL, on an out-of-order queue. */
#include "expect.h"
#include "hand.h"
#include "device.h"

static hand_mm_program *program;
static const float untouched[M * N];

static hand_mm_args arguments(void) {
  hand_mm_args args = {0};
  size_t bytes;
  args.a = buffer(sizeof a, a), args.b = buffer(sizeof b, b), args.rows = M;
  args.output = buffer(sizeof product, untouched);
  OK(hand_mm_workspace_bytes(&args, &bytes));
  args.workspace = buffer(bytes, NULL);
  return args;
}

static void expectOutput(const hand_mm_args *args, cl_event after, const float *expected) {
  float output[M * N];
  OK(cl.EnqueueReadBuffer(queue, args->output, CL_TRUE, 0, sizeof output, output, !!after, after ? &after : NULL, NULL));
  OK(memcmp(output, expected, sizeof output));
  if (after) OK(cl.ReleaseEvent(after));
}

#define REFUSED(change, status) \
  do { \
    hand_mm_args bad = args; \
    change; \
    EXPECT(hand_mm_run(program, &bad, NULL, queue, 0, NULL, NULL) == HAND_ERROR_##status); \
  } while (0)

static void refusals(void) {
  static double storage[sizeof a];
  cl_int error;
  char *misaligned = (char *)storage + ((uintptr_t)storage % 16 ? 0 : 8);
  hand_mm_args args = arguments();
  EXPECT(hand_mm_run(program, &args, NULL, NULL, 0, NULL, NULL) == HAND_ERROR_NULL);
  EXPECT(hand_mm_run(NULL, &args, NULL, queue, 0, NULL, NULL) == HAND_ERROR_NULL);
  REFUSED(bad.a = NULL, NULL);
  REFUSED(bad.a = buffer(sizeof a - 1, NULL), BUFFER);
  REFUSED(bad.output_layout.offset = 1, BUFFER);
  REFUSED(bad.packed.buffer = buffer(sizeof b - 1, NULL), BUFFER);
  REFUSED(bad.a = cl.CreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof a, misaligned, &error), ALIGNMENT);
  REFUSED(bad.a = bad.output, OVERLAP);
  REFUSED(bad.workspace = buffer(4, NULL), WORKSPACE);
  REFUSED(bad.rows = 1 << 28, TOO_LARGE);
  REFUSED((bad.a_layout = (hand_layout){0, {1 << 28, 1}}), TOO_LARGE);
  REFUSED(bad.rows = 13, REQUIREMENT);
  OK(cl.Finish(queue));
  expectOutput(&args, NULL, untouched);
}

/* The call returns while its wait list is blocked, and its three launches then run in order. */
static void events(void) {
  hand_mm_args args = arguments(), empty = {0};
  cl_event gate = createUserEvent(), written, passed, done;
  args.b = buffer(sizeof b, untouched);
  OK(cl.EnqueueWriteBuffer(queue, args.b, 0, 0, sizeof b, b, 1, &gate, &written));
  OK(hand_mm_run(program, &empty, NULL, queue, 1, &written, &passed));
  OK(hand_mm_run(program, &args, NULL, queue, 1, &passed, &done));
  completeUserEvent(gate);
  expectOutput(&args, done, product);
}

static void *packAndRunPieces(void *unused) {
  for (int round = 0; round < 20; round++) {
    hand_mm_args args = arguments();
    hand_window whole, piece;
    size_t bytes;
    cl_event last, next;
    OK(hand_mm_packed_bytes(&args, &bytes));
    args.packed.buffer = buffer(bytes, NULL);
    OK(hand_mm_pack(program, &args, args.packed, queue, 0, NULL, &last));
    args.b = NULL;
    OK(hand_mm_max_window(&args, &whole));
    for (int i = 0; i < 4; i++, last = next) {
      OK(hand_split_window(&whole, round % 2, i, 4, &piece));
      OK(hand_mm_run(program, &args, &piece, queue, 1, &last, &next));
      OK(cl.ReleaseEvent(last));
    }
    expectOutput(&args, last, product);
  }
  return unused;
}

int main(void) {
  char log[40];
  hand_greedy_program *greedy;
  hand_broken_program *broken;
  pthread_t other;
  makeData();
  openDevice(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  EXPECT(hand_greedy_create(context, device, &greedy, NULL, 0) == HAND_ERROR_UNSUPPORTED && !greedy);
  EXPECT(hand_broken_create(context, device, &broken, log, sizeof log) == CL_BUILD_PROGRAM_FAILURE);
  EXPECT(!broken && strlen(log) == sizeof log - 1);
  OK(hand_mm_create(context, device, &program, log, sizeof log));

  refusals(), events();
  OK(pthread_create(&other, NULL, packAndRunPieces, NULL));
  packAndRunPieces(NULL);
  OK(pthread_join(other, NULL));
  hand_mm_release(program);
  return 0;
}
