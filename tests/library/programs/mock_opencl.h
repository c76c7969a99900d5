/* An OpenCL that computes nothing, counts what is alive, and fails the call that it is told to.
 * Link with -rdynamic and --wrap for malloc and calloc, which then take their turns to fail too. */
#include <stdint.h>

#include "expect.h"

static int calls, failAt = -1, alive, events, argumentsSet, launches, sourceBuilds;
static int generation; /* of the buffers that launches must have been given */
static int isOutOfOrder, refusesBinaries;
static size_t groupLimit = 256;
static unsigned zeroAnswer; /* a question about images */
static const char *driver = "1", *deviceName = "mock", *version = "mock", *extensions = "";
static int images, flushes, recorded, replays, isReplayRefused;

#define FAILS (calls++ == failAt)
#define ANSWER unsigned name, size_t room, void *value, size_t *size
enum { kFailure = -6 };

void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
void *__wrap_malloc(size_t bytes) { return FAILS ? NULL : __real_malloc(bytes); }
void *__wrap_calloc(size_t count, size_t bytes) { return FAILS ? NULL : __real_calloc(count, bytes); }

/* A buffer, program, kernel or event. The sanitizer catches one that is used after its release. */
typedef struct Object {
  int references, generation, hasKernels;
  int arguments[16]; /* the generation of each that is a caller's buffer */
} Object;

static char devices[2]; /* the context has both, and the second is used */

static Object *newObject(int itsGeneration) {
  Object *object = __real_calloc(1, sizeof *object);
  object->references = 1, object->generation = itsGeneration, alive++;
  return object;
}

static void drop(Object *object) {
  if (--object->references == 0) free(object), alive--;
}

static Object *create(int *error) { return (*error = FAILS ? kFailure : 0) ? NULL : newObject(0); }
static int release(Object *object) { return drop(object), FAILS ? kFailure : 0; }

static int answer(const void *known, size_t bytes, size_t room, void *value, size_t *size) {
  if (FAILS) return kFailure;
  EXPECT(!value || bytes <= room);
  if (value) memcpy(value, known, bytes);
  if (size) *size = bytes;
  return 0;
}
#define GIVE(type, ...) answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, value, size)
#define TELL(text) answer(text, strlen(text) + 1, room, value, size)

/* As on Mali, a binary is complete only once kernels have been created. */
enum { kBinaryBytes = 24 };
static void makeBinary(char *binary, int hasKernels) {
  memset(binary, 0, kBinaryBytes);
  snprintf(binary, kBinaryBytes, "driver %s kernels %d", driver, hasKernels);
}

int clGetPlatformInfo(void *platform, ANSWER) { return TELL("OpenCL 1.2"); }
int clGetDeviceInfo(void *device, ANSWER) {
  if (name == 0x102D) return TELL(driver);
  if (name == 0x102B || name == 0x102F) return TELL((name == 0x102B ? deviceName : version));
  if (name == 0x1030) return TELL(extensions);
  if (name == 0x1016 || name == 0x104A) return GIVE(uint32_t, name != zeroAnswer); /* images, and their rows' step */
  if (name == 0x1040 || name == 0x1011 || name == 0x1012) return GIVE(size_t, name == zeroAnswer ? 0 : 65536);
  return 0x102B <= name && name <= 0x102F ? TELL("mock") : GIVE(uint64_t, 256);
}
int clGetCommandQueueInfo(void *queue, ANSWER) { return GIVE(uint64_t, (uint64_t)isOutOfOrder); }
int clGetMemObjectInfo(Object *buffer, ANSWER) {
  EXPECT(buffer->references);
  return GIVE(uint64_t, name == 0x1102 ? 1 << 20 : 0);
}
int clGetKernelWorkGroupInfo(void *kernel, void *device, ANSWER) { return GIVE(size_t, groupLimit); }
int clGetProgramBuildInfo(void *program, void *device, ANSWER) { return TELL("the log"); }
int clGetProgramInfo(Object *program, ANSWER) {
  if (name == 0x1162) return GIVE(uint32_t, 2);
  if (name == 0x1163) return GIVE(void *, &devices[0], &devices[1]);
  if (name == 0x1165) return GIVE(size_t, 0, kBinaryBytes);
  if (FAILS) return kFailure;
  EXPECT(name == 0x1166 && room == 2 * sizeof(char *));
  makeBinary(((char **)value)[1], program->hasKernels);
  return 0;
}

Object *clCreateBuffer(void *context, uint64_t flags, size_t bytes, void *host, int *error) {
  Object *buffer = create(error);
  if (buffer && flags == 1) buffer->generation = generation; /* one to write in goes with the caller's */
  return buffer;
}
Object *clCreateImage(void *context, uint64_t flags, void *format, void *shape, void *host, int *error) {
  return images++, create(error);
}
Object *clCreateProgramWithSource(void *context, unsigned count, void *texts, void *sizes, int *error) {
  return sourceBuilds++, create(error);
}
Object *clCreateProgramWithBinary(
    void *context, unsigned count, void *ids, const size_t *sizes, const char **binaries, int *status, int *error) {
  char whole[kBinaryBytes];
  makeBinary(whole, 1);
  EXPECT(count == 1 && sizes[0] == kBinaryBytes && !memcmp(binaries[0], whole, kBinaryBytes));
  if ((*status = *error = refusesBinaries ? -42 : 0)) return NULL;
  return create(error);
}
int clBuildProgram(Object *program, unsigned count, void *ids, const char *options, void *notify, void *data) {
  return FAILS ? -11 : 0;
}
Object *clCreateKernel(Object *program, const char *name, int *error) { return program->hasKernels = 1, create(error); }

int clSetKernelArg(Object *kernel, unsigned index, size_t bytes, Object *const *value) {
  if (FAILS) return kFailure;
  argumentsSet++;
  kernel->arguments[index] = bytes == sizeof *value ? (*value)->generation : 0;
  return 0;
}

int clEnqueueMarkerWithWaitList(void *queue, unsigned count, Object **waits, Object **event) {
  if (FAILS) return kFailure;
  for (unsigned i = 0; i < count; i++) EXPECT(waits[i]->references);
  if (event) *event = newObject(0), events++;
  return 0;
}

int clEnqueueNDRangeKernel(
    void *queue, Object *kernel, unsigned rank, void *offset, void *global, void *local,
    unsigned count, Object **waits, Object **event) {
  int buffers = 0;
  for (int i = 0; i < 16; i++) {
    EXPECT(kernel->arguments[i] == 0 || kernel->arguments[i] == generation);
    buffers += kernel->arguments[i] != 0;
  }
  EXPECT(buffers >= 2);
  launches++;
  return clEnqueueMarkerWithWaitList(queue, count, waits, event);
}

int clFlush(void *queue) { return FAILS ? kFailure : (flushes++, 0); }

static Object *createCommands(unsigned count, void *queues, void *properties, int *error) {
  Object *commands = create(error);
  if (commands) commands->generation = generation;
  return commands;
}
static int addLaunch(Object *commands) { return FAILS ? kFailure : (recorded++, 0); }
static int finalize(Object *commands) { return FAILS ? kFailure : 0; }
static int enqueueCommands(unsigned queues, void *ids, Object *commands, unsigned count, Object **waits, Object **event) {
  EXPECT(commands->generation == generation);
  return isReplayRefused ? -59 : (replays++, clEnqueueMarkerWithWaitList(NULL, count, waits, event));
}
typedef void (*Address)(void);
Address clGetExtensionFunctionAddressForPlatform(void *platform, const char *name) {
  return strstr(name, "Create") ? (Address)createCommands : strstr(name, "NDRange") ? (Address)addLaunch
       : strstr(name, "Finalize") ? (Address)finalize : strstr(name, "Release") ? (Address)release : (Address)enqueueCommands;
}

int clRetainMemObject(Object *buffer) { return FAILS ? kFailure : (buffer->references++, 0); }
int clReleaseMemObject(Object *buffer) { return release(buffer); }
int clReleaseProgram(Object *program) { return release(program); }
int clReleaseKernel(Object *kernel) { return release(kernel); }
int clReleaseEvent(Object *event) { return release(event); }

#define UNUSED(name) void cl##name(void) { abort(); }
UNUSED(GetPlatformIDs) UNUSED(GetDeviceIDs) UNUSED(CreateContext) UNUSED(ReleaseContext)
UNUSED(CreateCommandQueue) UNUSED(ReleaseCommandQueue) UNUSED(CreateSubBuffer) UNUSED(EnqueueReadBuffer)
UNUSED(EnqueueWriteBuffer) UNUSED(EnqueueCopyBuffer) UNUSED(WaitForEvents) UNUSED(GetEventProfilingInfo)
UNUSED(Finish) UNUSED(EnqueueMapBuffer) UNUSED(EnqueueUnmapMemObject)
