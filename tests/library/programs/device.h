/* The first OpenCL device, through the loader that a library ships. */
#include <../src/opencl_api.h> /* beside the include folder */

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

static void openDevice(cl_ulong queueProperties) {
  cl_platform_id platform;
  cl_int error;
  if (!loadOpenCL() || cl.GetPlatformIDs(1, &platform, NULL)) abort();
  if (cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) abort();
  context = cl.CreateContext(NULL, 1, &device, NULL, NULL, &error);
  queue = cl.CreateCommandQueue(context, device, queueProperties, &error);
  if (error) abort();
}

static cl_mem buffer(size_t bytes, const void *contents) {
  cl_int error;
  const cl_ulong flags = CL_MEM_READ_WRITE | (contents ? CL_MEM_COPY_HOST_PTR : 0);
  return bytes ? cl.CreateBuffer(context, flags, bytes, (void *)contents, &error) : NULL;
}

/* The loader has no need of these two. */
static inline cl_event createUserEvent(void) {
  cl_event (*create)(cl_context, cl_int *);
  *(void **)&create = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clCreateUserEvent");
  return create(context, NULL);
}

static inline void completeUserEvent(cl_event event) {
  cl_int (*setStatus)(cl_event, cl_int);
  *(void **)&setStatus = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clSetUserEventStatus");
  if (setStatus(event, 0)) abort();
}
