/* Runs a model's library through its C interface.
 *
 * Usage: driver FOLDER INPUTS THREADS MARKS_LAYERS. Reads each of the first INPUTS ports from
 * FOLDER/INDEX.bin, makes one run that is marked for the cycle model, whole or layer by layer, and
 * writes the other ports. Then it serves timings: see serve.h.
 */
#include <unistd.h>

#include "../serve.h"
#include "driver-names.h"

static void **ports, *arena;
static size_t arena_bytes;
static LIB(threads) *threads;

static void check(LIB(status) status) {
  if (status) fail(LIB(status_message)(status));
}

/* On a cache line, as the peers' tensors are. */
static void *allocate(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, 64, bytes)) fail("out of memory");
  return memory;
}

static size_t bytes_of(int port) {
  return (size_t)(LIB(port_at)(port)->elements * LIB(port_at)(port)->element_bytes);
}

static void transfer(int port, int is_output) {
  char name[32];
  snprintf(name, sizeof name, "%d.bin", port);
  FILE *file = fopen(name, is_output ? "wb" : "rb");
  size_t bytes = bytes_of(port);
  if (!file || !(is_output ? fwrite(ports[port], bytes, 1, file) : fread(ports[port], bytes, 1, file)) ||
      fclose(file))
    fail(name);
}

static void run_layers(int first, int end) {
  check(LIB(run_layers)(ports, arena, arena_bytes, first, end, threads));
}

static void run(long count) {
  while (count--) run_layers(0, LIB(layer_count)());
}

int main(int argc, char **argv) {
  if (argc != 5 || chdir(argv[1])) fail("usage: driver FOLDER INPUTS THREADS MARKS_LAYERS");
  int inputs = atoi(argv[2]), thread_count = atoi(argv[3]), count = 0;
  check(LIB(supported)());
  if (thread_count > 1) check(LIB(threads_create)(thread_count, &threads));
  while (LIB(port_at)(count)) count++;
  ports = allocate((size_t)count * sizeof *ports);
  for (int port = 0; port < count; port++) ports[port] = allocate(bytes_of(port));
  for (int port = 0; port < inputs; port++) transfer(port, 0);
  arena = allocate(arena_bytes = LIB(arena_bytes)(thread_count));

  int layers = LIB(layer_count)(), step = atoi(argv[4]) ? 1 : layers;
  for (int layer = 0; layer < layers; layer += step) {
    close(BEGIN);
    run_layers(layer, layer + step);
    close(END);
  }
  for (int port = inputs; port < count; port++) transfer(port, 1);
  return serve(run);
}
