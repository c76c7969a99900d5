/* Runs a kernel on part of a larger image, and on a padded tensor, without copying either. */
#include "dw.h"

/* Puts the pixels where `layout` says, and NaN everywhere else, which would show if it were read. */
static float *allocate(int64_t elements, vision_layout layout) {
  float *data = malloc((size_t)elements * sizeof(float));
  memset(data, 0xff, (size_t)elements * sizeof(float));
  for (int y = 0; y < SIDE; y++)
    for (int x = 0; x < SIDE; x++)
      for (int c = 0; c < CHANNELS; c++)
        data[layout.offset + y * layout.strides[1] + x * layout.strides[2] + c] = pixel(y, x, c);
  return data;
}

static void run(vision_dw_args args, int64_t elements, const char *what) {
  float *input = allocate(elements, args.input_layout);
  args.input = input;
  check(vision_dw_workspace_bytes(&args, 1, &args.workspace_bytes));
  args.workspace = malloc(args.workspace_bytes);
  check(vision_dw_run(&args, NULL));
  report(what);
  free(args.workspace);
  free(input);
}

int main(void) {
  vision_dw_args args = arguments();

  /* The 56 x 56 region at row 10, column 20 of a 100 x 200 x 144 image. */
  args.input_layout = (vision_layout){(10 * 200 + 20) * 144, {100 * 200 * 144, 200 * 144, 144, 1}};
  run(args, 100 * 200 * 144, "region");

  /* A tensor with the Arm Compute Library's padding: top, right, bottom, left. */
  const int64_t shape[] = {1, 56, 56, 144};
  int64_t elements;
  check(vision_padded_layout(4, shape, (vision_padding){4, 36, 4, 4}, &args.input_layout, &elements));
  run(args, elements, "padded");
  return 0;
}
