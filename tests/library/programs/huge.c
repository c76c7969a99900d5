/* Tensors of more than 2^32 elements, in memory of which only a few pages are ever touched. */
#define _DEFAULT_SOURCE
#include <sys/mman.h>

#include "expect.h"
#include "huge.h"

static float *sparse(int64_t elements) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *data = mmap(NULL, (size_t)elements * sizeof(float), PROT_READ | PROT_WRITE, flags, -1, 0);
  EXPECT(data != MAP_FAILED);
  return data;
}

static float value(int64_t i) { return (float)(i % 7); }

/* A kernel on the last 8 of `count` rows or images gives what it does on those 8 alone. They lie
 * far away either because there are many, or because of their stride. */
static void agrees(const huge_kernel *kernel, int isStrided) {
  enum { kFew = 8 };
  const int last = kernel->tensor_count - 1;
  int64_t count = kFew;
  static float others[4096], near[2][kFew * 4096];
  huge_operand operands[4] = {{near[0], NULL}, {others, NULL}, {others, NULL}};
  huge_call call = {operands, &count, NULL, NULL, 0};
  huge_tensor_info in, out;
  for (int i = 0; i < 4096; i++) others[i] = value(i);
  for (int i = 0; i < kFew * 4096; i++) near[0][i] = value(i / 3);
  operands[last].data = near[1];
  OK(huge_describe(kernel, &call, kernel->tensors[0].name, &in));
  OK(huge_describe(kernel, &call, "output", &out));
  OK(huge_workspace_bytes(kernel, &call, 1, &call.workspace_bytes));
  call.workspace = sparse((int64_t)call.workspace_bytes + 1);
  OK(huge_run(kernel, &call, NULL));

  const int64_t inRow = in.layout.strides[0], outRow = out.layout.strides[0];
  if (isStrided) {
    in.layout.strides[0] = out.layout.strides[0] = ((int64_t)1 << 30) + 1;
    operands[0].layout = &in.layout, operands[last].layout = &out.layout;
  } else {
    count = ((int64_t)1 << 32) / (inRow < outRow ? inRow : outRow) + 1000;
  }
  const int64_t inStride = in.layout.strides[0], outStride = out.layout.strides[0], first = count - kFew;
  float *input = sparse(count * inStride), *output = sparse(count * outStride);
  for (int i = 0; i < kFew; i++) memcpy(input + (first + i) * inStride, near[0] + i * inRow, (size_t)inRow * 4);
  operands[0].data = input, operands[last].data = output;

  /* The axis with the most steps is the one that grew. */
  huge_window window;
  OK(huge_max_window(kernel, &call, &window));
  for (int i = 0; i < window.rank; i++) {
    huge_range *axis = &window.axes[i];
    if (axis->end > 100000) axis->start = (axis->end / count * first / axis->step - 1) * axis->step;
  }
  OK(huge_workspace_bytes(kernel, &call, 1, &call.workspace_bytes));
  call.workspace = sparse((int64_t)call.workspace_bytes / 4 + 1);
  OK(huge_run(kernel, &call, &window));
  for (int i = 0; i < kFew; i++) OK(memcmp(output + (first + i) * outStride, near[1] + i * outRow, (size_t)outRow * 4));
  munmap(input, (size_t)(count * inStride) * 4), munmap(output, (size_t)(count * outStride) * 4);
}

/* Whatever the sizes and strides, an answer is a refusal or the true reach. The sanitizer watches. */
static void neverOverflows(const huge_kernel *kernel) {
  static const int64_t odd[] = {0, 1, -1, 4096, INT32_MAX, (int64_t)1 << 31, (int64_t)1 << 47, INT64_MAX / 2, INT64_MAX, INT64_MIN};
  int accepted = 0;
  for (int turn = 0; turn < 10000; turn++) {
    const int64_t count = odd[turn % 10];
    huge_layout layout = {odd[turn / 10 % 10], {odd[turn / 100 % 10], odd[turn / 1000], 4096}};
    layout.strides[kernel->tensors[0].rank - 1] = 1;
    const huge_operand operands[4] = {{NULL, kernel->tensors[0].is_strided ? &layout : NULL}};
    const huge_call call = {operands, &count, NULL, NULL, 0};
    huge_tensor_info info;
    size_t bytes;
    huge_workspace_bytes(kernel, &call, HUGE_MAX_THREADS, &bytes);
    if (huge_describe(kernel, &call, kernel->tensors[0].name, &info) != HUGE_OK || !count) continue;
    long double reach = info.layout.offset;
    for (int i = 0; i < info.rank; i++) reach += (long double)(info.shape[i] - 1) * info.layout.strides[i];
    EXPECT(reach == info.max_offset && reach <= (int64_t)1 << 48);
    accepted++;
  }
  EXPECT(accepted > 0 && accepted < 5000);
}

int main(void) {
  (void)makeData;
  for (int i = 0; i < HUGE_KERNEL_COUNT; i++) {
    const huge_kernel *kernel = huge_kernel_at(i);
    puts(kernel->name), fflush(stdout);
    agrees(kernel, 0);
    if (kernel->tensors[0].is_strided) agrees(kernel, 1);
    neverOverflows(kernel);
  }
  return 0;
}
