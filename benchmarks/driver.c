/* Runs the first task in FOLDER, with the measuring program's own tensors and calls.
 *
 * Usage: driver FOLDER whole|layers. Makes one cold run that is marked for the simulator, and saves
 * the outputs. Then it serves timings: see serve.h.
 */
#include "harness.h"
#include "serve.h"

static Call call;

#if IS_MODEL
static void openTask(void) { call = openCall(cases, openProgram(cases), kDense); }
static const Buffer *outputAt(int i) { return call.ports[call.inputCount + i]; }
static size_t outputBytes(int i) {
  const LIB(tensor) tensor = tensorAt(&call, call.inputCount + i);
  return (size_t)(tensor.elements * tensor.element_bytes);
}
static void runOnce(void) { startWhole(&call); }
#else
static LIB(threads) *threads;

static void openTask(void) {
  call = openCall(cases, openProgram(cases), openTensors(cases, kDense));
  if (cases->action == kRunPacked) packWeights(&call);
  if (header->threads == 1) return;
  require(LIB(threads_create)((int)header->threads, &threads));
  require(LIB(workspace_bytes)(call.kernel, &call.call, (int)header->threads, &call.call.workspace_bytes));
  call.call.workspace = mapBuffer("the workspace", call.call.workspace_bytes, kDense, 1)->data;
}

static const Buffer *outputAt(int i) { return call.tensors->outputs[i].buffer; }
static size_t outputBytes(int i) { return outputAt(i)->bytes; }

static void runOnce(void) {
  LIB(status) status = threads ? LIB(run_parallel)(call.kernel, &call.call, NULL, threads) : LIB(run)(call.kernel, &call.call, NULL);
  if (status) require(status);
}
#endif

static void run(long count) {
  while (count--) runOnce();
}

int main(int argc, char **argv) {
  if (argc != 3 || chdir(argv[1])) die("usage: driver FOLDER whole|layers");
  loadTasks(1);
  openTask();
  if (!strcmp(argv[2], "layers")) {
    traceLayers(&call);
  } else {
    close(BEGIN);
    runOnce();
    close(END);
  }
  for (int i = 0; i < OUTPUT_COUNT; i++) saveOutput(i, outputAt(i)->data, outputBytes(i));
  return serve(run);
}
