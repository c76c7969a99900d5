/* Multiplies two rows by a matrix, on OpenCL. */
#include <vision.h>

#include "../check.h"
#include "device.h"

int main(void) {
  open_device();
  cl_mem a = buffer(2 * 1280 * 4), b = buffer(1280 * 1000 * 4), output = buffer(2 * 1000 * 4);

  vision_fc_program *program;
  char log[4096];
  check(vision_fc_create(context, device, &program, log, sizeof log));

  vision_fc_args args = {.a = a, .b = b, .output = output, .rows = 2};
  size_t bytes;
  check(vision_fc_workspace_bytes(&args, &bytes));
  if (bytes) args.workspace = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, NULL);

  cl_event done;
  check(vision_fc_run(program, &args, NULL, queue, 0, NULL, &done));

  float first;
  check(clEnqueueReadBuffer(queue, output, CL_TRUE, 0, sizeof first, &first, 1, &done, NULL));
  printf("%g\n", first); /* 1280 */
  vision_fc_release(program);
  return 0;
}
