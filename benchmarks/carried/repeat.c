/* Enqueues a peer's work many times from C, as the measuring program does Tilewright's. */
#include <stddef.h>

typedef void *handle;
enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111 };

typedef int sgemm(int layout, int transpose_a, int transpose_b, size_t m, size_t n, size_t k,
                  float alpha, handle a, size_t, size_t, handle b, size_t, size_t, float beta,
                  handle c, size_t, size_t, handle *queue, handle *event, handle temporary);
typedef int copy(handle queue, handle from, handle to, size_t, size_t, size_t bytes, unsigned,
                 const handle *, handle *);
typedef int launch(handle queue, handle kernel, unsigned rank, const size_t *, const size_t *items,
                   const size_t *group, unsigned, const handle *, handle *);

int multiply(size_t count, sgemm *f, handle queue, int transpose_b, size_t m, size_t n, size_t k,
             handle a, handle b, handle c, handle temporary) {
  size_t b_stride = transpose_b == NO_TRANSPOSE ? n : k;
  int status = 0;
  while (count-- && !status)
    status = f(ROW_MAJOR, NO_TRANSPOSE, transpose_b, m, n, k, 1, a, 0, k, b, 0, b_stride, 0, c, 0,
               n, &queue, NULL, temporary);
  return status;
}

int copy_buffer(size_t count, copy *f, handle queue, handle from, handle to, size_t bytes) {
  int status = 0;
  while (count-- && !status) status = f(queue, from, to, 0, 0, bytes, 0, NULL, NULL);
  return status;
}

int run_kernel(size_t count, launch *f, handle queue, handle kernel, size_t items, size_t group) {
  int status = 0;
  while (count-- && !status) status = f(queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL);
  return status;
}
