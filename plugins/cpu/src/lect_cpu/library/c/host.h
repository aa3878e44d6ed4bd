/* What the files of a library's host share. The host does for bytecode what subplan.py does. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "constants.h" /* Generated: the runtime's enumerations, and this model's counts. */
#include "lect.h"

#define TRY(call) \
  for (LectStatus failure = (call); failure != LECT_OK;) return failure

typedef int64_t Word; /* A number or an address. A member that is an `int` is a word's index. */

/* The model, as image.py writes it. */

typedef struct {
  int block;       /* Of an input, its block; of an output, what points to that. */
  const int *shape; /* What a caller sees. */
  int axis;        /* For state that grows in place; otherwise -1. */
  int capacity;    /* Its buffer's extent along that axis. */
  const int *predicted; /* Of an output, before the run. An entry is -1 if it depends on data. */
  int64_t low, high;    /* For integers that are narrower than their dtype; otherwise both 0. */
} Port;

/* The first whose position and code match, and whose `last` is at least the status's detail. */
typedef struct {
  Word position, last;
  int fault; /* Where a kernel reports, or -1. */
  Word code;
  LectStatus status;
  const char *text; /* Between two WORD_MARKs stands a word's index. */
} Message;

typedef struct {
  const Word *code, *words;
  size_t word_count;
  const int *weights; /* The words that are offsets in the weights; -1 ends them. */
  Word first_state, check; /* Where those routines start. The program itself starts at 0. */
  const Port *inputs, *outputs;
  const int *empty_blocks; /* Of the arguments that only carry sizes; -1 ends them. */
  bool overwrites_state;
  const Message *messages; /* One without a text ends them. */
} Program;

typedef struct {
  const char *name;
  unsigned leaf, subleaf, reg, bit, saved; /* Of cpuid, with the bits of XCR0; or a bit of HWCAP. */
} Feature;

extern const Program programs[PROGRAM_COUNT]; /* For the likely sizes, and then for all. */
extern const LectTensorInfo input_infos[], output_infos[];
extern const Feature features[]; /* One without a name ends them. */
extern const char weights_header[WEIGHTS_HEADER_BYTES];

/* The runtime, which LLVM compiles. */

Word lect_resume(Word *words);
Word lect_run_on_pool(Word kernel, Word words, Word slots, Word tasks, Word work, Word threads);
Word lect_run_tasks(Word kernel, Word words, Word slots, Word begin, Word end, Word worker);
Word lect_forget_workers(void);

/* tensors.c */

typedef struct {
  char *data;
  int64_t shape[MAX_RANK], strides[MAX_RANK];
} View;

__attribute__((format(printf, 2, 3))) LectStatus fail(LectStatus status, const char *format, ...);
const char *last_error(void);
LectStatus allocate(size_t bytes, char **memory);
/* Contiguous, except that `axis`, unless it is -1, has room for `capacity`. */
LectStatus lay_out(View *view, const LectTensorInfo *info, int axis, int64_t capacity, size_t *bytes);
LectStatus view_of(const DLTensor *tensor, const LectTensorInfo *info, const char *role,
                   bool needs_data, View *view);
bool is_contiguous(const View *view, const LectTensorInfo *info);
void copy_view(const View *to, const View *from, const LectTensorInfo *info);
LectStatus check_values(const View *view, const LectTensorInfo *info, const Port *port);
/* A new tensor takes over `*movable`, unless that is NULL. */
LectStatus give(DLTensor *to, const View *from, const LectTensorInfo *info, char **movable);
void free_tensor(DLTensor *tensor);

/* workspace.c */

typedef struct HeapBlock {
  Word header[BLOCK_WORDS];
  struct HeapBlock *next;
} HeapBlock;

typedef struct Workspace {
  const Program *program;
  HeapBlock *blocks;
  struct Workspace *next;
  Word words[];
} Workspace;

struct LectModel {
  LectOptions options;
  char *weights;
  pthread_mutex_t lock;
  Workspace *idle[PROGRAM_COUNT];
};

LectStatus take_workspace(LectModel *model, const Program *program, Workspace **workspace);
void return_workspace(LectModel *model, Workspace *workspace);
void free_workspace(Workspace *workspace);
LectStatus interpret(LectModel *model, Workspace *workspace, Word start);
/* For a block that a run has given. If its memory was taken, DATA is 0. */
void recycle(Workspace *workspace, Word *block);

/* calls.c */

LectStatus output_shapes(LectModel *, const DLTensor *, size_t, int64_t *const *, size_t);
LectStatus run(LectModel *, const DLTensor *, size_t, DLTensor *, size_t);
LectStatus open_session(LectModel *, LectSession **);
LectStatus run_session(LectSession *, const DLTensor *, size_t, DLTensor *, size_t);
LectStatus set_state(LectSession *, const DLTensor *, size_t);
LectStatus get_state(LectSession *, DLTensor *, size_t);
void free_session(LectSession *);
