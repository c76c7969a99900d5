/* Runs the one kernel of the library "bench" through its C interface.
 *
 * Usage: driver FOLDER packed|plain THREADS. Reads each input from FOLDER/NAME.bin, makes one run
 * that is marked for the cycle model, and writes FOLDER/output.bin. Then it serves timings: see
 * serve.h.
 */
#include <string.h>
#include <unistd.h>

#include "bench.h"
#include "marks.h"
#include "serve.h"

static const bench_kernel *kernel;
static bench_call call;
static bench_threads *threads;

static void check(bench_status status) {
  if (status != BENCH_OK) fail(bench_status_message(status));
}

/* On a cache line, as the peers' tensors are. */
static void *allocate(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, 64, bytes + 1)) fail("out of memory");
  return memory;
}

static size_t bytes_of(const bench_tensor *tensor) {
  bench_tensor_info info;
  check(bench_describe(kernel, &call, tensor->name, &info));
  return (size_t)(info.max_offset + 1) * tensor->element_bytes;
}

static void transfer(const bench_tensor *tensor, const void *data, int is_output) {
  char name[128];
  snprintf(name, sizeof name, "%s.bin", tensor->name);
  FILE *file = fopen(name, is_output ? "wb" : "rb");
  size_t bytes = bytes_of(tensor);
  if (!file || !(is_output ? fwrite(data, bytes, 1, file) : fread((void *)data, bytes, 1, file)) ||
      fclose(file))
    fail(name);
}

static bench_status run_once(void) {
  return threads ? bench_run_parallel(kernel, &call, NULL, threads) : bench_run(kernel, &call, NULL);
}

static void run(long count) {
  while (count--) check(run_once());
}

int main(int argc, char **argv) {
  if (argc != 4 || chdir(argv[1])) fail("usage: driver FOLDER packed|plain THREADS");
  int thread_count = atoi(argv[3]);
  if (thread_count > 1) check(bench_threads_create(thread_count, &threads));
  kernel = bench_kernel_at(0);
  int output = kernel->tensor_count - 1;
  bench_operand *operands = calloc(kernel->tensor_count, sizeof *operands);
  if (!operands) fail("out of memory");
  call.operands = operands;
  for (int i = 0; i <= output; i++) {
    const bench_tensor *tensor = &kernel->tensors[i];
    operands[i].data = allocate(bytes_of(tensor));
    if (i != output) transfer(tensor, operands[i].data, 0);
  }
  check(bench_supported());
  if (!strcmp(argv[2], "packed")) {
    size_t bytes;
    check(bench_packed_bytes(kernel, &call, &bytes));
    void *packed = allocate(bytes);
    check(bench_pack(kernel, &call, packed, bytes));
    call.packed = packed;
  }
  check(bench_workspace_bytes(kernel, &call, thread_count, &call.workspace_bytes));
  call.workspace = allocate(call.workspace_bytes);

  close(BEGIN);
  bench_status status = run_once();
  close(END);
  check(status);
  transfer(&kernel->tensors[output], operands[output].data, 1);
  return serve(run);
}
