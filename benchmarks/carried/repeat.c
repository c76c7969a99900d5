/* Enqueues a peer's work many times from C, as the measuring program does Tilewright's. */
#include <stddef.h>

enum { MOST_ARGUMENTS = 22 };

/* On x86-64 and aarch64 this type can call any function of integers and pointers: extra arguments
 * are ignored, and a BLAS routine finds alpha and beta in their own registers wherever they stand. */
typedef size_t word;
typedef int function(float alpha, float beta, word, word, word, word, word, word, word, word, word,
                     word, word, word, word, word, word, word, word, word, word, word, word, word);

struct call {
  function *f;
  word a[MOST_ARGUMENTS];
};

int repeat(size_t count, const struct call *calls, size_t length) {
  int status = 0;
  while (count--)
    for (const struct call *c = calls; c < calls + length && !status; c++)
      status = c->f(1, 0, c->a[0], c->a[1], c->a[2], c->a[3], c->a[4], c->a[5], c->a[6], c->a[7],
                    c->a[8], c->a[9], c->a[10], c->a[11], c->a[12], c->a[13], c->a[14], c->a[15],
                    c->a[16], c->a[17], c->a[18], c->a[19], c->a[20], c->a[21]);
  return status;
}
