/* Ends the program if a call fails. Include it after vision.h. */
#include <stdio.h>
#include <stdlib.h>

static void check(vision_status status) {
  if (status == VISION_OK) return;
  fprintf(stderr, "%s\n", vision_status_message(status));
  exit(1);
}
