/* Times how soon an OpenCL model is ready, from an empty cache and then from a warm one, each in a
 * process of its own. NAME is the library's name; benchmarks/startup.py builds this. */
#define _GNU_SOURCE
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <../src/opencl_api.h> /* beside the include folder */
#include HEADER

#define PASTE(a, b) a##_##b
#define JOIN(a, b) PASTE(a, b)
#define LIB(name) JOIN(NAME, name)

enum { kRuns = 20 };

static void check(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", LIB(status_message)(status));
  exit(1);
}

/* Milliseconds since the last call. */
static double lap(void) {
  static struct timespec last;
  const struct timespec before = last;
  clock_gettime(CLOCK_MONOTONIC, &last);
  return (double)(last.tv_sec - before.tv_sec) * 1e3 + (double)(last.tv_nsec - before.tv_nsec) / 1e6;
}

static cl_device_id findDevice(cl_ulong type) {
  cl_platform_id platforms[16];
  cl_device_id device;
  cl_uint count;
  check(cl.GetPlatformIDs(16, platforms, &count));
  for (cl_uint i = 0; i < count && i < 16; i++)
    if (cl.GetDeviceIDs(platforms[i], type, 1, &device, NULL) == CL_SUCCESS) return device;
  return NULL;
}

static cl_mem zeros(cl_context context, size_t bytes) {
  cl_int status;
  void *host = calloc(bytes, 1);
  cl_mem buffer = cl.CreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, host, &status);
  check(status);
  free(host);
  return buffer;
}

static void start(const char *folder) {
  static const char *const outcomes[] = {"unused", "hit", "miss", "unsaved"};
  cl_int status;
  char name[256], log[4096];
  lap();
  check(LIB(supported)());
  loadOpenCL();
  cl_device_id device = findDevice(CL_DEVICE_TYPE_GPU);
  if (!device) device = findDevice(CL_DEVICE_TYPE_ALL);
  check(cl.GetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL));
  cl_context context = cl.CreateContext(NULL, 1, &device, NULL, NULL, &status);
  check(status);
  cl_command_queue queue = cl.CreateCommandQueue(context, device, 0, &status);
  check(status);
  const double opened = lap();

  LIB(cache) cache = {folder, 0};
  LIB(program) *program;
  status = LIB(create_cached)(context, device, &cache, &program, log, sizeof log);
  const double created = lap();
  fputs(log, stderr);
  check(status);

  int count = 0;
  while (LIB(port_at)(count)) count++;
  cl_mem ports[count], arena = zeros(context, LIB(arena_bytes)());
  for (int i = 0; i < count; i++)
    ports[i] = zeros(context, (size_t)(LIB(port_at)(i)->elements * LIB(port_at)(i)->element_bytes));
  double first = 0, enqueued = INFINITY, finished = INFINITY;
  for (int i = 0; i <= kRuns; i++) {
    lap();
    check(LIB(run_layers)(program, ports, arena, 0, LIB(layer_count)(), queue, 0, NULL, NULL));
    const double enqueuing = lap();
    check(cl.Finish(queue));
    const double whole = enqueuing + lap();
    if (i == 0) first = whole;
    enqueued = fmin(enqueued, enqueuing), finished = fmin(finished, whole);
  }
  printf("%-8s %9.1f %9.1f %9.1f %9.3f %9.3f  %s\n", outcomes[cache.outcome], opened, created, first, enqueued, finished, name);
  LIB(release)(program);
}

static int discard(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
  (void)facts, (void)kind, (void)walk;
  return remove(path);
}

/* A driver may keep a cache of its own, so the last two starts each have only one of the two. */
int main(void) {
  static const struct {
    const char *label;
    int usesOurs, usesDrivers;
  } starts[] = {{"cold", 1, 1}, {"warm", 1, 1}, {"warm", 1, 1}, {"driver's only", 0, 1}, {"ours only", 1, 0}};
  char pattern[] = "startup-cache-XXXXXX";
  const char *folder = mkdtemp(pattern) ? realpath(pattern, NULL) : NULL;
  int status = 0;
  if (!folder) return perror(pattern), 1;
  setenv("CUDA_CACHE_PATH", folder, 1);
  setenv("POCL_CACHE_DIR", folder, 1);
  printf("Milliseconds, for %d layers. The last two are the least of %d runs.\n", LIB(layer_count)(), kRuns);
  printf("%-14s%-8s %9s %9s %9s %9s %9s  %s\n", "caches", "outcome", "context", "create", "first run", "enqueue", "run", "device");
  for (size_t i = 0; i < sizeof starts / sizeof *starts && status == 0; i++) {
    setenv("CUDA_CACHE_DISABLE", starts[i].usesDrivers ? "0" : "1", 1);
    setenv("POCL_KERNEL_CACHE", starts[i].usesDrivers ? "1" : "0", 1);
    printf("%-14s", starts[i].label);
    fflush(stdout);
    if (fork() == 0) return start(starts[i].usesOurs ? folder : NULL), 0;
    if (wait(&status) < 0) status = 1;
  }
  nftw(folder, discard, 4, FTW_DEPTH | FTW_PHYS);
  return status != 0;
}
