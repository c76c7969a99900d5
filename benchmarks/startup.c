/* Times how soon an OpenCL model is ready, from an empty cache and then from a warm one, each in a
 * process of its own. Usage: startup [DEVICE]. benchmarks/startup.py builds this. */
#include "harness.h"

#include <ftw.h>

enum { kRuns = 20, kPorts = PORT_COUNT };

/* Milliseconds since the last call. */
static double lap(void) {
  static double last;
  const double before = last;
  return ((last = now()) - before) * 1e3;
}

static cl_mem zeros(size_t bytes) {
  Buffer *buffer = mapBuffer("zeros", bytes, kDense, 1);
  memset(buffer->data, 0, bytes);
  upload(buffer, 0);
  return buffer->memory;
}

static void start(const char *folder) {
  static const char *const outcomes[] = {"unused", "hit", "miss", "unsaved"};
  char log[4096];
  lap();
  require(LIB(supported)());
  openDevice();
  const double opened = lap();

  LIB(cache) cache = {folder, 0};
  LIB(program) *program;
  const int status = LIB(create_cached)(context, device->id, &cache, &program, log, sizeof log);
  const double created = lap();
  fputs(log, stderr);
  require(status);

  cl_mem ports[kPorts], arena = zeros(LIB(arena_bytes)());
  for (int i = 0; i < kPorts; i++) ports[i] = zeros((size_t)(LIB(port_at)(i)->elements * LIB(port_at)(i)->element_bytes));
  double first = 0, enqueued = INFINITY, finished = INFINITY;
  for (int i = 0; i <= kRuns; i++) {
    lap();
    require(LIB(run_layers)(program, ports, arena, 0, LIB(layer_count)(), queue, 0, NULL, NULL));
    const double enqueuing = lap();
    finish();
    const double whole = enqueuing + lap();
    if (i == 0) first = whole;
    enqueued = fmin(enqueued, enqueuing), finished = fmin(finished, whole);
  }
  printf("%-8s %9.1f %9.1f %9.1f %9.3f %9.3f  %s\n", outcomes[cache.outcome], opened, created, first, enqueued, finished, device->name);
  LIB(release)(program);
}

static int discard(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
  (void)facts, (void)kind, (void)walk;
  return remove(path);
}

/* A driver may keep a cache of its own, so the last two starts each have only one of the two. */
int main(int argc, char **argv) {
  static const struct {
    const char *label;
    int usesOurs, usesDrivers;
  } starts[] = {{"cold", 1, 1}, {"warm", 1, 1}, {"warm", 1, 1}, {"driver's only", 0, 1}, {"ours only", 1, 0}};
  char pattern[] = "startup-cache-XXXXXX";
  const char *folder = mkdtemp(pattern) ? realpath(pattern, NULL) : NULL;
  int status = 0;
  if (argc > 1) wantedDevice = argv[1];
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
