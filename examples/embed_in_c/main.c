/* Runs a sentence encoder that lect has built, on the token ids that the arguments give:
 *
 *     ./embed model.weights 101 7592 2088 102
 *
 * It prints the start of the mean of the tokens' vectors. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { MOST_TOKENS = 512, MOST_INPUTS = 3, SHOWN = 4 };

static const LectApi *api;

static void check(LectStatus status) {
  if (status == LECT_OK) return;
  fprintf(stderr, "%s\n", api->last_error());
  exit(1);
}

int main(int argc, char **argv) {
  static int64_t ids[MOST_TOKENS], ones[MOST_TOKENS], zeros[MOST_TOKENS];
  int64_t count = argc - 2, shape[] = {1, count};
  api = model_api(LECT_API_VERSION);
  if (count < 1 || count > MOST_TOKENS || api->input_count > MOST_INPUTS) {
    fprintf(stderr, "usage: embed WEIGHTS TOKEN...\n");
    return 2;
  }
  for (int at = 0; at < count; at++) ids[at] = atoll(argv[at + 2]), ones[at] = 1;

  LectModel *model;
  check(api->load(argv[1], &(LectOptions){.threads = 1}, &model));

  DLTensor inputs[MOST_INPUTS], output = {0};
  for (size_t at = 0; at < api->input_count; at++) {
    const char *name = api->inputs[at].name;
    int64_t *data = strstr(name, "mask") ? ones : strstr(name, "type") ? zeros : ids;
    inputs[at] = (DLTensor){data, {kDLCPU, 0}, 2, {kDLInt, 64, 1}, shape, NULL, 0};
  }
  check(api->run(model, inputs, api->input_count, &output, 1));

  const float *vectors = output.data;
  for (int column = 0; column < SHOWN; column++) {
    double sum = 0;
    for (int row = 0; row < count; row++) sum += vectors[row * output.shape[2] + column];
    printf("%.5f%c", sum / count, column + 1 < SHOWN ? ' ' : '\n');
  }

  api->free_tensor(&output);
  api->free_model(model);
  return 0;
}
