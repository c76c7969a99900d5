/* shipped INPUT OUTPUT: runs a model alone and on three threads, and prints what it found of the CPU.
 * With TAGGED, each buffer has a memory tag of its own. A third argument then commits a fault. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

#ifdef TAGGED
#include <sys/mman.h>
#include <sys/prctl.h>

/* Its neighbours, 16 bytes at a time, keep the tag 0. */
static void *allocate(size_t bytes) {
  static uintptr_t tag;
  if (prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE | PR_MTE_TCF_SYNC, 0, 0, 0)) abort();
  char *memory = mmap(NULL, bytes + 48, PROT_READ | PROT_WRITE | PROT_MTE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memory = (char *)((uintptr_t)memory + 16 + (++tag << 56));
  for (size_t i = 0; i < bytes; i += 16) __asm__ volatile("stg %0, [%0]" : : "r"(memory + i) : "memory");
  return memory;
}

static void commit(const char *fault, net_args args) {
  if (!strcmp(fault, "jump")) ((void (*)(void))((uintptr_t)net_fingerprint + 4))();
  if (!strcmp(fault, "overrun")) args.y0 = allocate(sizeof(float) * NET_Y0_ELEMENTS - 16);
  net_run(&args);
}
#else
#define allocate malloc
#define commit(fault, args)
#endif

int main(int count, char **arguments) {
  const size_t in = sizeof(float) * NET_X0_ELEMENTS, out = sizeof(float) * NET_Y0_ELEMENTS;
  float *x = allocate(in), *alone = allocate(out), *shared = allocate(out);
  net_args args = {.x0 = x, .y0 = alone, .arena = allocate(net_arena_bytes(3)), .arena_bytes = net_arena_bytes(3)};
  net_threads *threads;
  FILE *input = fopen(arguments[1], "rb"), *output = fopen(arguments[2], "wb");
  if (!input || !output || !fread(x, in, 1, input)) return 1;
  if (count > 3) {
    commit(arguments[3], args);
  }
  if (net_run(&args) || net_threads_create(3, &threads)) return 2;
  args.y0 = shared;
  for (int i = 0; i < 3; i++)
    if (net_run_parallel(&args, threads) || memcmp(alone, shared, out)) return 3;
  net_threads_destroy(threads);
  printf("%s %d\n", net_variant(), net_threads_default_count());
  return !fwrite(alone, out, 1, output) || fclose(output);
}
