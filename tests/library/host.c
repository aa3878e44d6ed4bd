/* Uses two libraries at once, as a host framework would. test_c_programs.py builds them. */
#undef NDEBUG
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "scale.h"

#define OK(call) assert((call) == LECT_OK)
#define FAILS(call, status, text) assert((call) == (status) && strstr(api->last_error(), text))

enum { ROWS = 40000, THREADS = 3 };

static const DLDataType F32 = {kDLFloat, 32, 1};
static float numbers[ROWS * 4];
static atomic_int shares;

static DLTensor matrix(float *data, int64_t *shape, int64_t *strides) {
  return (DLTensor){data, {kDLCPU, 0}, 2, F32, shape, strides, 0};
}

static void backwards(void *context, int64_t count, void (*task)(void *, int64_t), void *data) {
  assert(context == numbers && count <= THREADS);
  for (shares += count; count--;) task(data, count);
}

static void *run_scale(void *model) {
  const LectApi *api = scale_api(LECT_API_VERSION);
  DLTensor x = matrix(numbers, (int64_t[]){ROWS, 4}, NULL), y = {0};
  OK(api->run(model, &x, 1, &y, 1));
  for (int at = 0; at < ROWS * 4; at++) assert(((float *)y.data)[at] == at * (at % 4 + 1.0f));
  api->free_tensor(&y);
  return NULL;
}

static void use_scale(void) {
  const LectApi *api = scale_api(LECT_API_VERSION);
  LectModel *model;
  assert(!scale_api(LECT_API_VERSION + 1) && !strcmp(api->inputs[0].sizes[0], "n"));
  assert(api->outputs[0].shape[0] == -1 && api->outputs[0].shape[1] == 4);
  FAILS(api->load("cache.weights", NULL, &model), LECT_BAD_WEIGHTS, "does not hold the weights");
  OK(api->load("scale.weights", &(LectOptions){THREADS, backwards, numbers}, &model));
  pthread_t threads[THREADS];
  for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, run_scale, model);
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
  assert(shares >= 2 * THREADS);

  float results[8];
  int64_t shape[] = {2, 4}, found[2];
  DLTensor x = matrix(numbers, shape, (int64_t[]){1, 2}), y = matrix(results, shape, NULL);
  OK(api->output_shapes(model, &x, 1, (int64_t *[]){found}, 1));
  assert(found[0] == 2 && found[1] == 4);
  OK(api->run(model, &x, 1, &y, 1));
  assert(!memcmp(results, (float[]){0, 4, 12, 24, 1, 6, 15, 28}, sizeof results));
  y.shape = (int64_t[]){1, 4};
  FAILS(api->run(model, &x, 1, &y, 1), LECT_BAD_ARGUMENT, "must have 2 elements along axis 0");
  FAILS(api->run(model, &x, 2, &y, 1), LECT_BAD_ARGUMENT, "takes 1 inputs, not 2");
  FAILS(api->run(NULL, &x, 1, &y, 1), LECT_BAD_ARGUMENT, "NULL");
  x.shape = (int64_t[]){2, 3};
  FAILS(api->run(model, &x, 1, &y, 1), LECT_BAD_ARGUMENT, "[n, 4], where n is 2, not [2, 3]");
  x.shape = (int64_t[]){INT64_MAX, 4};
  FAILS(api->run(model, &x, 1, &y, 1), LECT_OUT_OF_MEMORY, "64 bits");
  x.dtype.bits = 64;
  FAILS(api->run(model, &x, 1, &y, 1), LECT_BAD_ARGUMENT, "dtype float32, not float64");
  api->free_model(model);
}

static void use_cache(void) {
  const LectApi *api = cache_api(LECT_API_VERSION);
  LectModel *model;
  LectSession *session;
  DLTensor y = {0}, state = {0};
  OK(api->load("cache.weights", &(LectOptions){.threads = 1}, &model));
  OK(api->open_session(model, &session));
  for (int step = 0; step < 50; step++) {
    DLTensor x = matrix(numbers + 2 * step, (int64_t[]){2, 1}, NULL);
    OK(api->run_session(session, &x, 1, &y, 1));
    assert(((float *)y.data)[1] == (step + 1) * (step + 1));
    api->free_tensor(&y);
  }
  OK(api->get_state(session, &state, 1));
  assert(state.shape[0] == 2 && state.shape[1] == 50 && ((float *)state.data)[51] == 3);
  OK(api->set_state(session, &state, 1));
  api->free_tensor(&state);
  OK(api->set_state(session, NULL, 0));
  OK(api->get_state(session, &state, 1));
  assert(state.shape[1] == 0);
  api->free_tensor(&state);
  api->free_session(session);
  api->free_model(model);
}

int main(void) {
  for (int at = 0; at < ROWS * 4; at++) numbers[at] = at;
  use_scale();
  use_cache();
  return 0;
}
