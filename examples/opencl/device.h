/* The application's own OpenCL: the first device of the first platform. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

static void open_device(void) {
  cl_platform_id platform;
  if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) {
    fputs("no OpenCL device\n", stderr);
    exit(1);
  }
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, 0, NULL);
}

/* Bytes that hold float ones. */
static cl_mem buffer(size_t bytes) {
  const float one = 1;
  if (!bytes) return NULL;
  cl_mem made = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, NULL);
  clEnqueueFillBuffer(queue, made, &one, sizeof one, 0, bytes / sizeof one * sizeof one, 0, NULL, NULL);
  return made;
}
