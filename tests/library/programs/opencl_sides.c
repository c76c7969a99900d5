/* A model that reads intermediates as images, on a mock OpenCL: when it makes them, and each failure. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "mock_opencl.h"
#include "net.h"

static void *const handle = &devices[1]; /* the context, the device and the queue */

/* Runs twice on each of two arenas. */
static int useModel(void) {
  net_program *program;
  int status = net_create(handle, handle, &program, NULL, 0);
  for (int i = 0; i < 2 && !status; i++) {
    generation++;
    void *buffers[] = {newObject(generation), newObject(generation)}, *arena = newObject(generation);
    struct _cl_mem *ports[] = {buffers[0], buffers[1]};
    const int layers = net_layer_count();
    EXPECT(net_run_layers(program, ports, arena, 1, layers, handle, 0, NULL, NULL) != NET_OK);
    for (int first = 0; first < 2 && !status; first++)
      status = net_run_layers(program, ports, arena, first, layers, handle, 0, NULL, NULL);
    drop(buffers[0]), drop(buffers[1]), drop(arena);
  }
  net_release(program);
  return status;
}

int main(void) {
  OK(useModel());
  EXPECT(images == 2 * 3 + 1 && alive == 0); /* and one of the constants */
  const int count = calls;
  for (failAt = 0; failAt < count; failAt++) {
    calls = 0;
    useModel();
    EXPECT(alive == 0);
  }
  (void)makeData;
  return 0;
}
