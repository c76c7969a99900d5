/* The native half of Classifier.java. Tensors are direct buffers, so none is copied. */
#include <jni.h>
#include <net.h>
#include <stdlib.h>

#define METHOD(result, name) JNIEXPORT result JNICALL Java_com_example_classifier_Classifier_##name

typedef struct {
  net_threads *threads;
  size_t arena_bytes;
  char arena[];
} Classifier;

static int failed(JNIEnv *env, net_status status) {
  if (status == NET_OK) return 0;
  (*env)->ThrowNew(env, (*env)->FindClass(env, "java/lang/IllegalStateException"), net_status_message(status));
  return 1;
}

/* NULL, which the library refuses, unless the buffer is direct and large enough. */
static float *floats(JNIEnv *env, jobject buffer, jlong count) {
  return buffer && (*env)->GetDirectBufferCapacity(env, buffer) >= count ? (*env)->GetDirectBufferAddress(env, buffer) : NULL;
}

METHOD(jlong, create)(JNIEnv *env, jclass type) {
  (void)type;
  const int count = net_threads_default_count();
  Classifier *self = malloc(sizeof *self + net_arena_bytes(count));
  if (failed(env, self ? net_threads_create(count, &self->threads) : NET_ERROR_RESOURCES)) {
    free(self);
    return 0;
  }
  self->arena_bytes = net_arena_bytes(count);
  return (jlong)(intptr_t)self;
}

METHOD(void, run)(JNIEnv *env, jclass type, jlong handle, jobject image, jobject scores) {
  (void)type;
  Classifier *self = (Classifier *)(intptr_t)handle;
  const net_args args = {.image = floats(env, image, NET_IMAGE_ELEMENTS),
                         .scores = floats(env, scores, NET_SCORES_ELEMENTS),
                         .arena = self->arena,
                         .arena_bytes = self->arena_bytes};
  failed(env, net_run_parallel(&args, self->threads));
}

METHOD(void, destroy)(JNIEnv *env, jclass type, jlong handle) {
  (void)env, (void)type;
  Classifier *self = (Classifier *)(intptr_t)handle;
  net_threads_destroy(self->threads);
  free(self);
}
