/* Runs a model of one input and one output, in an arena that ends where memory does. */
#define _DEFAULT_SOURCE
#include <sys/mman.h>

#include "net.h"

static char input[1 << 20], output[1 << 20];

int main(void) {
  const size_t bytes = net_arena_bytes(1), page = 1 << 16, pages = (bytes + page - 1) / page * page;
  char *memory = mmap(0, 2 * pages, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED || mprotect(memory, pages, PROT_READ | PROT_WRITE)) return 1;
  const net_args args = {(void *)input, (void *)output, memory + pages - bytes, bytes};
  return net_run(&args) != NET_OK;
}
