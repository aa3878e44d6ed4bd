/* driver LIBRARY WEIGHTS THREADS: runs a library on the requests of standard input. See driver.py. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "lect.h"

enum { MOST_TENSORS = 256, MOST_AXES = 32 };
enum { RUN, RUN_SESSION, RESET };

static const LectApi *api;

static void check(LectStatus status) {
  if (status == LECT_OK) return;
  fprintf(stderr, "%s\n", api->last_error());
  exit(1);
}

static int64_t get(void) {
  int64_t word;
  if (fread(&word, sizeof word, 1, stdin) != 1) exit(0);
  return word;
}

static void put(int64_t word) { fwrite(&word, sizeof word, 1, stdout); }

static size_t bytes_of(const DLTensor *tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; axis++) bytes *= tensor->shape[axis];
  return bytes;
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int argc, char **argv) {
  static int64_t shapes[MOST_TENSORS][MOST_AXES];
  static DLTensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
  void *library = argc == 4 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library) return fprintf(stderr, "%s\n", dlerror()), 2;
  api = ((const LectApi *(*)(uint32_t))dlsym(library, "lect_api"))(LECT_API_VERSION);
  LectModel *model;
  LectSession *session;
  check(api->load(argv[2], &(LectOptions){.threads = atoi(argv[3])}, &model));
  check(api->open_session(model, &session));
  for (;;) {
    int64_t request = get(), given = 0, taken = 0;
    if (request == RESET) {
      check(api->set_state(session, NULL, 0));
      continue;
    }
    for (size_t at = 0; at < api->input_count; at++) {
      const LectTensorInfo *info = &api->inputs[at];
      if (request == RUN_SESSION && info->partner >= 0) continue;
      DLTensor *tensor = &inputs[given];
      for (int axis = 0; axis < info->ndim; axis++) shapes[given][axis] = get();
      *tensor = (DLTensor){tensor->data, {kDLCPU, 0}, info->ndim, info->dtype, shapes[given++], NULL, 0};
      tensor->data = realloc(tensor->data, bytes_of(tensor) + 1);
      if (fread(tensor->data, 1, bytes_of(tensor), stdin) != bytes_of(tensor)) return 2;
    }
    for (size_t at = 0; at < api->output_count; at++) taken += request == RUN || api->outputs[at].partner < 0;
    int64_t start = now();
    check(request == RUN ? api->run(model, inputs, given, outputs, taken)
                         : api->run_session(session, inputs, given, outputs, taken));
    put(now() - start);
    put(taken);
    for (DLTensor *tensor = outputs; tensor < outputs + taken; tensor++) {
      put(tensor->dtype.code), put(tensor->dtype.bits), put(tensor->ndim);
      for (int axis = 0; axis < tensor->ndim; axis++) put(tensor->shape[axis]);
      fwrite(tensor->data, 1, bytes_of(tensor), stdout);
      api->free_tensor(tensor);
    }
    fflush(stdout);
  }
}
