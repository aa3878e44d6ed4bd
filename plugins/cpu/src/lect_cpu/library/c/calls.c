/* Calls and sessions. A plain call of a model with state is a session of one run. */
#include "host.h"

enum {
  LARGEST_COPIED = 1 << 15, /* Up to here, copying an output is faster than replacing its block. */
  CAPACITY_STEP = 16,       /* Keeps rows aligned where the last axis grows. */
};

#define EACH(at, count) for (int at = 0; at < (count); at++)

/* An input. `owned` is its memory if that is a copy, as state always is. */
typedef struct {
  View view;
  char *owned;
  int64_t capacity;
} Argument;

struct LectSession {
  LectModel *model;
  pthread_mutex_t lock;
  bool has_state, is_broken;
  Argument arguments[INPUT_COUNT + 1];
};

static bool is_state(int input) { return input_infos[input].partner >= 0; }

static LectStatus check_count(const void *owner, const void *items, size_t given, size_t wanted,
                              const char *what) {
  if (!owner) return fail(LECT_BAD_ARGUMENT, "the model or session is NULL");
  if (given != wanted) return fail(LECT_BAD_ARGUMENT, "it takes %zu %s, not %zu", wanted, what, given);
  return given && !items ? fail(LECT_BAD_ARGUMENT, "the %s are NULL", what) : LECT_OK;
}

static void release(Argument *arguments, bool with_state) {
  EACH(at, INPUT_COUNT) {
    if (is_state(at) && !with_state) continue;
    free(arguments[at].owned);
    arguments[at].owned = NULL;
  }
}

/* Copies an argument to memory of its own, with room along `axis`. Without data, it is zeros. */
static LectStatus own(Argument *argument, int input, int axis, int64_t capacity) {
  View copy = argument->view;
  size_t bytes;
  TRY(lay_out(&copy, &input_infos[input], axis, capacity, &bytes));
  TRY(allocate(bytes, &copy.data));
  if (axis >= 0 || !argument->view.data) memset(copy.data, 0, bytes);
  if (argument->view.data) copy_view(&copy, &argument->view, &input_infos[input]);
  free(argument->owned);
  *argument = (Argument){copy, copy.data, capacity};
  return LECT_OK;
}

static LectStatus adopt(Argument *argument, int input, const DLTensor *tensor) {
  const LectTensorInfo *info = &input_infos[input];
  argument->capacity = 0;
  TRY(view_of(tensor, info, "input", true, &argument->view));
  if (is_state(input) || !is_contiguous(&argument->view, info)) TRY(own(argument, input, -1, 0));
  return check_values(&argument->view, info, &programs[0].inputs[input]);
}

static void write_shapes(Workspace *workspace, const Argument *arguments) {
  EACH(at, INPUT_COUNT) EACH(axis, input_infos[at].ndim)
    workspace->words[workspace->program->inputs[at].shape[axis]] = arguments[at].view.shape[axis];
}

/* Gives a workspace of the first program that takes these shapes, with its sizes filled in. */
static LectStatus accept(LectModel *model, const Argument *arguments, Workspace **workspace) {
  LectStatus status = LECT_BAD_ARGUMENT;
  for (int at = 0; at < PROGRAM_COUNT && status != LECT_OK; at++) {
    TRY(take_workspace(model, &programs[at], workspace));
    write_shapes(*workspace, arguments);
    if ((status = interpret(model, *workspace, programs[at].check))) return_workspace(model, *workspace);
  }
  return status;
}

/* State grows by half, so that all the copying adds a constant to the cost of each element. */
static LectStatus reserve(Workspace *workspace, Argument *arguments) {
  const Port *ports = workspace->program->inputs;
  Word *words = workspace->words;
  EACH(at, INPUT_COUNT) if (ports[at].axis >= 0) words[ports[at].capacity] = 0;
  EACH(at, INPUT_COUNT) {
    if (ports[at].axis < 0) continue;
    const Port *following = &workspace->program->outputs[input_infos[at].partner];
    int64_t room = arguments[at].capacity, needed = words[following->predicted[ports[at].axis]];
    if (needed > room) room = needed + needed / 2;
    if (room > CAPACITY_STEP) room += -room & (CAPACITY_STEP - 1);
    if (room > words[ports[at].capacity]) words[ports[at].capacity] = room;
  }
  EACH(at, INPUT_COUNT) {
    Word capacity = ports[at].axis < 0 ? 0 : words[ports[at].capacity];
    if (capacity != arguments[at].capacity) TRY(own(&arguments[at], at, ports[at].axis, capacity));
  }
  return LECT_OK;
}

static Word *block_of(const Workspace *workspace, int output) {
  return (Word *)workspace->words[workspace->program->outputs[output].block];
}

/* `owned` is the output's memory where that is a heap block's. */
static LectStatus result_of(const Workspace *workspace, int output, Argument *result) {
  const Port *port = &workspace->program->outputs[output];
  const Word *words = workspace->words, *block = block_of(workspace, output);
  size_t bytes;
  result->view.data = (char *)block[BLOCK_DATA];
  result->owned = block[BLOCK_FREE_LIST] == (Word)&words[STATE_DISCARDED] ? NULL : result->view.data;
  result->capacity = port->axis < 0 ? 0 : words[port->capacity];
  EACH(axis, output_infos[output].ndim) result->view.shape[axis] = words[port->shape[axis]];
  return lay_out(&result->view, &output_infos[output], port->axis, result->capacity, &bytes);
}

static LectStatus give_output(Workspace *workspace, int output, DLTensor *to) {
  Word *block = block_of(workspace, output);
  Argument result;
  TRY(result_of(workspace, output, &result));
  bool may_move = result.owned && block[BLOCK_CAPACITY] > LARGEST_COPIED;
  TRY(give(to, &result.view, &output_infos[output], may_move ? &result.owned : NULL));
  if (may_move) block[BLOCK_DATA] = (Word)result.owned;
  return LECT_OK;
}

static LectStatus give_outputs(Workspace *workspace, DLTensor *outputs, bool with_state) {
  bool is_new[OUTPUT_COUNT + 1];
  int given = 0;
  EACH(at, OUTPUT_COUNT) {
    if (output_infos[at].partner >= 0 && !with_state) continue;
    is_new[given] = !outputs[given].data;
    LectStatus status = give_output(workspace, at, &outputs[given]);
    if (status != LECT_OK) {
      while (given--)
        if (is_new[given]) free_tensor(&outputs[given]);
      return status;
    }
    given++;
  }
  return LECT_OK;
}

/* Each result is a heap block, or one of the old buffers, which may have changed places. */
static void keep_state(Workspace *workspace, Argument *arguments) {
  char *old[INPUT_COUNT + 1] = {0};
  EACH(at, INPUT_COUNT) if (is_state(at)) old[at] = arguments[at].owned;
  EACH(at, INPUT_COUNT) {
    if (!is_state(at)) continue;
    result_of(workspace, input_infos[at].partner, &arguments[at]);
    if (arguments[at].owned) block_of(workspace, input_infos[at].partner)[BLOCK_DATA] = 0;
    char *data = arguments[at].owned = arguments[at].view.data;
    if (old[at] == data)
      old[at] = NULL;
    else
      EACH(other, INPUT_COUNT) if (old[other] == data) old[other] = NULL;
  }
  EACH(at, INPUT_COUNT) free(old[at]);
}

static LectStatus step(LectSession *session, DLTensor *outputs, bool is_plain) {
  Workspace *workspace;
  TRY(accept(session->model, session->arguments, &workspace));
  const Program *program = workspace->program;
  Word *words = workspace->words;
  LectStatus status = reserve(workspace, session->arguments);
  if (status == LECT_OK) {
    EACH(at, INPUT_COUNT) {
      words[STATE_INPUTS + at] = (Word)session->arguments[at].view.data;
      words[program->inputs[at].block + BLOCK_REFERENCES] = is_state(at) ? 1 : 2;
    }
    for (const int *at = program->empty_blocks; *at >= 0; at++) words[*at + BLOCK_REFERENCES] = 2;
    status = interpret(session->model, workspace, 0);
    if (status == LECT_OK) status = give_outputs(workspace, outputs, is_plain);
    session->is_broken = status != LECT_OK && program->overwrites_state;
  }
  if (status != LECT_OK) { /* A failure leaves references behind. */
    free_workspace(workspace);
    return status;
  }
  if (!is_plain) keep_state(workspace, session->arguments);
  EACH(at, OUTPUT_COUNT) recycle(workspace, block_of(workspace, at));
  return_workspace(session->model, workspace);
  return LECT_OK;
}

LectStatus run(LectModel *model, const DLTensor *inputs, size_t input_count, DLTensor *outputs,
               size_t output_count) {
  TRY(check_count(model, inputs, input_count, INPUT_COUNT, "inputs"));
  TRY(check_count(model, outputs, output_count, OUTPUT_COUNT, "outputs"));
  LectSession session = {.model = model};
  LectStatus status = LECT_OK;
  EACH(at, INPUT_COUNT) if (!status) status = adopt(&session.arguments[at], at, &inputs[at]);
  if (status == LECT_OK) status = step(&session, outputs, true);
  release(session.arguments, true);
  return status;
}

LectStatus output_shapes(LectModel *model, const DLTensor *inputs, size_t input_count,
                         int64_t *const *shapes, size_t output_count) {
  TRY(check_count(model, inputs, input_count, INPUT_COUNT, "inputs"));
  TRY(check_count(model, shapes, output_count, OUTPUT_COUNT, "shapes"));
  EACH(at, OUTPUT_COUNT) if (output_infos[at].ndim && !shapes[at])
    return fail(LECT_BAD_ARGUMENT, "the shape of '%s' is NULL", output_infos[at].name);
  Argument arguments[INPUT_COUNT + 1];
  Workspace *workspace;
  EACH(at, INPUT_COUNT) TRY(view_of(&inputs[at], &input_infos[at], "input", false, &arguments[at].view));
  TRY(accept(model, arguments, &workspace));
  EACH(at, OUTPUT_COUNT) EACH(axis, output_infos[at].ndim) {
    int word = workspace->program->outputs[at].predicted[axis];
    shapes[at][axis] = word < 0 ? -1 : workspace->words[word];
  }
  return_workspace(model, workspace);
  return LECT_OK;
}

LectStatus open_session(LectModel *model, LectSession **session) {
  char *memory;
  if (!model || !session) return fail(LECT_BAD_ARGUMENT, "the model or session is NULL");
  TRY(allocate(sizeof(LectSession), &memory));
  *session = memset(memory, 0, sizeof(LectSession));
  (*session)->model = model;
  pthread_mutex_init(&(*session)->lock, NULL);
  return LECT_OK;
}

/* Zeros. A free size is that of the other inputs, or else 0. */
static LectStatus first_state(LectSession *session) {
  Workspace *workspace;
  TRY(take_workspace(session->model, programs, &workspace));
  write_shapes(workspace, session->arguments);
  LectStatus status = interpret(session->model, workspace, programs->first_state);
  EACH(at, INPUT_COUNT) {
    if (!is_state(at) || status != LECT_OK) continue;
    Argument *argument = &session->arguments[at];
    argument->view.data = NULL;
    EACH(axis, input_infos[at].ndim)
      argument->view.shape[axis] = workspace->words[programs->inputs[at].shape[axis]];
    status = own(argument, at, -1, 0);
  }
  return_workspace(session->model, workspace);
  return status;
}

static LectStatus check_intact(const LectSession *session) {
  if (!session->is_broken) return LECT_OK;
  return fail(LECT_RUN_FAILED, "a run failed while it updated this session's state; set it anew");
}

static LectStatus run_locked(LectSession *session, const DLTensor *inputs, DLTensor *outputs) {
  TRY(check_intact(session));
  EACH(at, INPUT_COUNT) if (!is_state(at)) TRY(adopt(&session->arguments[at], at, inputs++));
  if (!session->has_state) TRY(first_state(session));
  TRY(step(session, outputs, false));
  session->has_state = true;
  return LECT_OK;
}

LectStatus run_session(LectSession *session, const DLTensor *inputs, size_t input_count,
                       DLTensor *outputs, size_t output_count) {
  TRY(check_count(session, inputs, input_count, INPUT_COUNT - STATE_COUNT, "inputs"));
  TRY(check_count(session, outputs, output_count, OUTPUT_COUNT - STATE_COUNT, "outputs"));
  pthread_mutex_lock(&session->lock);
  LectStatus status = run_locked(session, inputs, outputs);
  release(session->arguments, false);
  pthread_mutex_unlock(&session->lock);
  return status;
}

LectStatus set_state(LectSession *session, const DLTensor *state, size_t count) {
  TRY(check_count(session, state, count, count ? STATE_COUNT : 0, "tensors of state"));
  Argument arguments[INPUT_COUNT + 1] = {0};
  LectStatus status = LECT_OK;
  EACH(at, INPUT_COUNT) if (count && is_state(at) && !status) status = adopt(&arguments[at], at, state++);
  if (status != LECT_OK) {
    release(arguments, true);
    return status;
  }
  pthread_mutex_lock(&session->lock);
  release(session->arguments, true);
  memcpy(session->arguments, arguments, sizeof arguments);
  session->has_state = count;
  session->is_broken = false;
  pthread_mutex_unlock(&session->lock);
  return LECT_OK;
}

LectStatus get_state(LectSession *session, DLTensor *state, size_t count) {
  TRY(check_count(session, state, count, STATE_COUNT, "tensors of state"));
  bool is_new[STATE_COUNT + 1];
  int given = 0;
  pthread_mutex_lock(&session->lock);
  LectStatus status = check_intact(session);
  if (status == LECT_OK && !session->has_state) {
    release(session->arguments, true);
    memset(session->arguments, 0, sizeof session->arguments);
    status = first_state(session);
  }
  EACH(at, INPUT_COUNT) {
    if (!is_state(at) || status != LECT_OK) continue;
    is_new[given] = !state[given].data;
    status = give(&state[given], &session->arguments[at].view, &input_infos[at], NULL);
    given += status == LECT_OK;
  }
  pthread_mutex_unlock(&session->lock);
  while (status != LECT_OK && given--)
    if (is_new[given]) free_tensor(&state[given]);
  return status;
}

void free_session(LectSession *session) {
  if (!session) return;
  release(session->arguments, true);
  pthread_mutex_destroy(&session->lock);
  free(session);
}
