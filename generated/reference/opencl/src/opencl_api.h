/* The part of OpenCL 1.2 that is used here, loaded at run time so that building needs no SDK.
 * Once loadOpenCL() has returned 1, clFinish(queue) is written cl.Finish(queue), and so on.
 * It stands in for <CL/cl.h>, so include only one of the two. */
#include <pthread.h>
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#define CL_SUCCESS 0
#define CL_TRUE 1
#define CL_DEVICE_NOT_FOUND (-1)
#define CL_MEM_OBJECT_ALLOCATION_FAILURE (-4)
#define CL_BUILD_PROGRAM_FAILURE (-11)
#define CL_INVALID_BUFFER_SIZE (-61)
#define CL_DEVICE_TYPE_CPU 2
#define CL_DEVICE_TYPE_GPU 4
#define CL_DEVICE_TYPE_ACCELERATOR 8
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF
#define CL_PLATFORM_VERSION 0x0901
#define CL_PLATFORM_NAME 0x0902
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_MAX_COMPUTE_UNITS 0x1002
#define CL_DEVICE_MAX_WORK_GROUP_SIZE 0x1004
#define CL_DEVICE_IMAGE2D_MAX_WIDTH 0x1011
#define CL_DEVICE_IMAGE2D_MAX_HEIGHT 0x1012
#define CL_DEVICE_IMAGE_SUPPORT 0x1016
#define CL_DEVICE_SINGLE_FP_CONFIG 0x101B
#define CL_FP_DENORM 1
#define CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT 128
#define CL_DEVICE_LOCAL_MEM_SIZE 0x1023
#define CL_DEVICE_NAME 0x102B
#define CL_DEVICE_VENDOR 0x102C
#define CL_DRIVER_VERSION 0x102D
#define CL_DEVICE_VERSION 0x102F
#define CL_DEVICE_EXTENSIONS 0x1030
#define CL_DEVICE_PLATFORM 0x1031
#define CL_DEVICE_HOST_UNIFIED_MEMORY 0x1035
#define CL_DEVICE_IMAGE_MAX_BUFFER_SIZE 0x1040
#define CL_DEVICE_IMAGE_PITCH_ALIGNMENT 0x104A
#define CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE 1
#define CL_QUEUE_PROFILING_ENABLE 2
#define CL_QUEUE_PROPERTIES 0x1093
#define CL_MEM_READ_WRITE 1
#define CL_MEM_WRITE_ONLY 2
#define CL_MEM_READ_ONLY 4
#define CL_MEM_USE_HOST_PTR 8
#define CL_MEM_ALLOC_HOST_PTR 16
#define CL_MEM_COPY_HOST_PTR 32
#define CL_RGBA 0x10B5
#define CL_SIGNED_INT32 0x10D9
#define CL_MEM_OBJECT_IMAGE2D 0x10F1
#define CL_MEM_OBJECT_IMAGE1D_BUFFER 0x10F6
#define CL_MEM_FLAGS 0x1101
#define CL_MEM_SIZE 0x1102
#define CL_MEM_HOST_PTR 0x1103
#define CL_MAP_READ 1
#define CL_MAP_WRITE_INVALIDATE_REGION 4
#define CL_BUFFER_CREATE_TYPE_REGION 0x1220
#define CL_PROGRAM_NUM_DEVICES 0x1162
#define CL_PROGRAM_DEVICES 0x1163
#define CL_PROGRAM_BINARY_SIZES 0x1165
#define CL_PROGRAM_BINARIES 0x1166
#define CL_PROGRAM_BUILD_LOG 0x1183
#define CL_KERNEL_WORK_GROUP_SIZE 0x11B0
#define CL_PROFILING_COMMAND_START 0x1282
#define CL_PROFILING_COMMAND_END 0x1283

static struct {
  cl_int (*GetPlatformIDs)(cl_uint, cl_platform_id *, cl_uint *);
  cl_int (*GetPlatformInfo)(cl_platform_id, cl_uint, size_t, void *, size_t *);
  cl_int (*GetDeviceIDs)(cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *);
  cl_int (*GetDeviceInfo)(cl_device_id, cl_uint, size_t, void *, size_t *);
  cl_context (*CreateContext)(const intptr_t *, cl_uint, const cl_device_id *, void (*)(const char *, const void *, size_t, void *), void *, cl_int *);
  cl_int (*ReleaseContext)(cl_context);
  cl_command_queue (*CreateCommandQueue)(cl_context, cl_device_id, cl_ulong, cl_int *);
  cl_int (*GetCommandQueueInfo)(cl_command_queue, cl_uint, size_t, void *, size_t *);
  cl_int (*ReleaseCommandQueue)(cl_command_queue);
  cl_mem (*CreateBuffer)(cl_context, cl_ulong, size_t, void *, cl_int *);
  cl_mem (*CreateSubBuffer)(cl_mem, cl_ulong, cl_uint, const void *, cl_int *);
  cl_mem (*CreateImage)(cl_context, cl_ulong, const void *, const void *, void *, cl_int *);
  cl_int (*GetMemObjectInfo)(cl_mem, cl_uint, size_t, void *, size_t *);
  cl_int (*RetainMemObject)(cl_mem);
  cl_int (*ReleaseMemObject)(cl_mem);
  cl_program (*CreateProgramWithSource)(cl_context, cl_uint, const char **, const size_t *, cl_int *);
  cl_program (*CreateProgramWithBinary)(cl_context, cl_uint, const cl_device_id *, const size_t *, const unsigned char **, cl_int *, cl_int *);
  cl_int (*BuildProgram)(cl_program, cl_uint, const cl_device_id *, const char *, void (*)(cl_program, void *), void *);
  cl_int (*GetProgramInfo)(cl_program, cl_uint, size_t, void *, size_t *);
  cl_int (*GetProgramBuildInfo)(cl_program, cl_device_id, cl_uint, size_t, void *, size_t *);
  cl_int (*ReleaseProgram)(cl_program);
  cl_kernel (*CreateKernel)(cl_program, const char *, cl_int *);
  cl_int (*GetKernelWorkGroupInfo)(cl_kernel, cl_device_id, cl_uint, size_t, void *, size_t *);
  cl_int (*SetKernelArg)(cl_kernel, cl_uint, size_t, const void *);
  cl_int (*ReleaseKernel)(cl_kernel);
  cl_int (*EnqueueNDRangeKernel)(cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *, cl_uint, const cl_event *, cl_event *);
  cl_int (*EnqueueReadBuffer)(cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, cl_uint, const cl_event *, cl_event *);
  cl_int (*EnqueueWriteBuffer)(cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, cl_uint, const cl_event *, cl_event *);
  cl_int (*EnqueueCopyBuffer)(cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, cl_uint, const cl_event *, cl_event *);
  void * (*EnqueueMapBuffer)(cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t, cl_uint, const cl_event *, cl_event *, cl_int *);
  cl_int (*EnqueueUnmapMemObject)(cl_command_queue, cl_mem, void *, cl_uint, const cl_event *, cl_event *);
  cl_int (*EnqueueMarkerWithWaitList)(cl_command_queue, cl_uint, const cl_event *, cl_event *);
  cl_int (*WaitForEvents)(cl_uint, const cl_event *);
  cl_int (*GetEventProfilingInfo)(cl_event, cl_uint, size_t, void *, size_t *);
  cl_int (*ReleaseEvent)(cl_event);
  cl_int (*Flush)(cl_command_queue);
  cl_int (*Finish)(cl_command_queue);
  void * (*GetExtensionFunctionAddressForPlatform)(cl_platform_id, const char *);
} cl;

static int isOpenCLLoaded;

static int bindOpenCL(void *library) {
  static const char *const names[] = {
      "clGetPlatformIDs",
      "clGetPlatformInfo",
      "clGetDeviceIDs",
      "clGetDeviceInfo",
      "clCreateContext",
      "clReleaseContext",
      "clCreateCommandQueue",
      "clGetCommandQueueInfo",
      "clReleaseCommandQueue",
      "clCreateBuffer",
      "clCreateSubBuffer",
      "clCreateImage",
      "clGetMemObjectInfo",
      "clRetainMemObject",
      "clReleaseMemObject",
      "clCreateProgramWithSource",
      "clCreateProgramWithBinary",
      "clBuildProgram",
      "clGetProgramInfo",
      "clGetProgramBuildInfo",
      "clReleaseProgram",
      "clCreateKernel",
      "clGetKernelWorkGroupInfo",
      "clSetKernelArg",
      "clReleaseKernel",
      "clEnqueueNDRangeKernel",
      "clEnqueueReadBuffer",
      "clEnqueueWriteBuffer",
      "clEnqueueCopyBuffer",
      "clEnqueueMapBuffer",
      "clEnqueueUnmapMemObject",
      "clEnqueueMarkerWithWaitList",
      "clWaitForEvents",
      "clGetEventProfilingInfo",
      "clReleaseEvent",
      "clFlush",
      "clFinish",
      "clGetExtensionFunctionAddressForPlatform",
  };
  void *addresses[sizeof names / sizeof *names];
  void *(*lookUp)(const char *) = NULL;
#ifdef __ANDROID__
  /* Older Pixels' library must be switched on, and hands out its functions itself. */
  void (*enable)(void);
  *(void **)&enable = dlsym(library, "enableOpenCL");
  *(void **)&lookUp = dlsym(library, "loadOpenCLPointer");
  if (enable) enable();
#endif
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    addresses[i] = lookUp ? lookUp(names[i]) : dlsym(library, names[i]);
    if (!addresses[i]) return 0;
  }
  memcpy(&cl, addresses, sizeof cl);
  return 1;
}

static void *openLibrary(const char *file) {
  void *library = dlopen(file, RTLD_NOW);
#ifdef __ANDROID__
  /* A driver that is hidden from apps can be loaded in the vendor's namespace. */
  void *support = library ? NULL : dlopen("libvndksupport.so", RTLD_NOW);
  void *(*openVendors)(const char *, int) = NULL;
  if (support) *(void **)&openVendors = dlsym(support, "android_load_sphal_library");
  if (openVendors) library = openVendors(file, RTLD_NOW);
#endif
  return library;
}

static void findOpenCL(void) {
  /* NULL is the program itself. If it is linked to an OpenCL, its handles belong to that one. */
  static const char *const files[] = {
      NULL, "libOpenCL.so.1", "libOpenCL.so",
#ifdef __ANDROID__
      "libOpenCL-pixel.so",
      "libOpenCL-car.so",
      "libGLES_mali.so",
      "libPVROCL.so",
#endif
      "libmali.so", /* a driver that is installed without a loader */
  };
  for (size_t i = 0; i < sizeof files / sizeof *files && !isOpenCLLoaded; i++) {
    void *library = openLibrary(files[i]);
    isOpenCLLoaded = library && bindOpenCL(library);
    if (library && !isOpenCLLoaded) dlclose(library);
  }
}

static int loadOpenCL(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  return pthread_once(&once, findOpenCL) == 0 && isOpenCLLoaded;
}

/* From CL_DEVICE_VERSION, such as "OpenCL 2.0 Adreno(TM) 650": every Adreno has the same name. */
__attribute__((unused)) static int adrenoModel(const char *version) {
  const char *name = strstr(version, "Adreno");
  return name ? atoi(name + strcspn(name, "0123456789")) : 0;
}
