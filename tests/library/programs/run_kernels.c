/* Runs the named kernels of mobilenet_v2 on arrays from stdin, and writes their outputs to stdout. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mobilenet_v2.h>
#ifdef OPENCL
#include "device.h"
#endif

static void check(mobilenet_v2_status status) {
  if (status == MOBILENET_V2_OK) return;
  fprintf(stderr, "%s\n", mobilenet_v2_status_message(status));
  exit(1);
}

static void run(const mobilenet_v2_kernel *kernel) {
  mobilenet_v2_operand operands[4] = {{0}};
  mobilenet_v2_call call = {0};
  void *data = NULL;
  size_t bytes = 0, workspace;
  call.operands = operands;
  for (int i = 0; i < kernel->tensor_count; i++) {
    mobilenet_v2_tensor_info info;
    check(mobilenet_v2_describe(kernel, &call, kernel->tensors[i].name, &info));
    bytes = (size_t)(info.max_offset + 1) * sizeof(float);
    operands[i].data = data = calloc(bytes, 1);
    if (i < kernel->tensor_count - 1 && fread(data, 1, bytes, stdin) != bytes) abort();
#ifdef OPENCL
    operands[i].data = buffer(bytes, data);
#endif
  }
#ifdef OPENCL
  mobilenet_v2_program *program;
  const cl_mem output = (cl_mem)operands[kernel->tensor_count - 1].data;
  check(mobilenet_v2_create(kernel, context, device, &program, NULL, 0));
  check(mobilenet_v2_workspace_bytes(kernel, &call, &workspace));
  call.workspace = buffer(workspace, NULL);
  check(mobilenet_v2_run(program, &call, NULL, queue, 0, NULL, NULL));
  check(cl.EnqueueReadBuffer(queue, output, CL_TRUE, 0, bytes, data, 0, NULL, NULL));
  mobilenet_v2_release(program);
#else
  check(mobilenet_v2_workspace_bytes(kernel, &call, 1, &workspace));
  call.workspace = malloc(workspace);
  call.workspace_bytes = workspace;
  check(mobilenet_v2_run(kernel, &call, NULL));
#endif
  fwrite(data, 1, bytes, stdout);
}

int main(int count, char **names) {
#ifdef OPENCL
  openDevice(0);
#endif
  for (int n = 1; n < count; n++)
    for (int i = 0; i < MOBILENET_V2_KERNEL_COUNT; i++)
      if (strcmp(mobilenet_v2_kernel_at(i)->name, names[n]) == 0) run(mobilenet_v2_kernel_at(i));
  return 0;
}
