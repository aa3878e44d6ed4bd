/* Runs bytecode, and gives it the memory and the threads that it asks for. */
#include "host.h"

#include <stdio.h>

LectStatus take_workspace(LectModel *model, const Program *program, Workspace **workspace) {
  Workspace **idle = &model->idle[program - programs];
  pthread_mutex_lock(&model->lock);
  if ((*workspace = *idle)) *idle = (*idle)->next;
  pthread_mutex_unlock(&model->lock);
  if (*workspace) return LECT_OK;
  char *memory;
  TRY(allocate(sizeof(Workspace) + program->word_count * sizeof(Word), &memory));
  *workspace = memcpy(memory, &(Workspace){.program = program}, sizeof(Workspace));
  Word *words = memcpy((*workspace)->words, program->words, program->word_count * sizeof(Word));
  for (const int *at = program->weights; *at >= 0; at++) words[*at] += (Word)model->weights;
  words[STATE_CODE] = (Word)program->code;
  words[STATE_THREADS] = model->options.threads;
  return LECT_OK;
}

void return_workspace(LectModel *model, Workspace *workspace) {
  Workspace **idle = &model->idle[workspace->program - programs];
  pthread_mutex_lock(&model->lock);
  workspace->next = *idle;
  *idle = workspace;
  pthread_mutex_unlock(&model->lock);
}

void free_workspace(Workspace *workspace) {
  for (HeapBlock *block = workspace->blocks, *next; block; block = next) {
    next = block->next;
    free((void *)block->header[BLOCK_DATA]);
    free(block);
  }
  free((void *)workspace->words[STATE_ARENA]);
  free(workspace);
}

void recycle(Workspace *workspace, Word *block) {
  Word *head = (Word *)block[BLOCK_FREE_LIST];
  if (head == &workspace->words[STATE_DISCARDED]) return; /* An input's. */
  if (block[BLOCK_DATA]) {
    block[BLOCK_NEXT] = *head;
    *head = (Word)block;
    return;
  }
  HeapBlock **link = &workspace->blocks;
  while ((*link)->header != block) link = &(*link)->next;
  *link = (*link)->next;
  free(block);
}

static LectStatus add_block(Workspace *workspace, Word size) {
  int exponent = 64 - __builtin_clzll((size < SMALLEST_BLOCK ? SMALLEST_BLOCK : size) - 1);
  char *header, *data;
  TRY(allocate((size_t)1 << exponent, &data));
  if (allocate(sizeof(HeapBlock), &header) != LECT_OK) {
    free(data);
    return LECT_OUT_OF_MEMORY;
  }
  HeapBlock *block = (HeapBlock *)header;
  *block = (HeapBlock){.next = workspace->blocks};
  block->header[BLOCK_DATA] = (Word)data;
  block->header[BLOCK_CAPACITY] = (Word)1 << exponent;
  block->header[BLOCK_FREE_LIST] = (Word)&workspace->words[STATE_FREE_LISTS + exponent];
  workspace->blocks = block;
  recycle(workspace, block->header);
  return LECT_OK;
}

static LectStatus grow_arena(Word *words, Word size) {
  Word spare = words[STATE_ARENA_BYTES] / 2 * 3; /* A decoder's sizes grow in every run. */
  char *arena;
  TRY(allocate(size = size > spare ? size : spare, &arena));
  free((void *)words[STATE_ARENA]);
  words[STATE_ARENA] = (Word)arena;
  words[STATE_ARENA_BYTES] = size;
  return LECT_OK;
}

static bool applies(const Message *message, const Word *words) {
  return message->position == words[STATE_POSITION] && words[STATE_DETAIL] <= message->last &&
         (message->fault < 0 || (words[message->fault] & ((1 << CODE_BITS) - 1)) == message->code);
}

static LectStatus report(const Workspace *workspace) {
  const Word *words = workspace->words;
  const Message *message = workspace->program->messages;
  while (message->text && !applies(message, words)) message++;
  if (!message->text) return fail(LECT_RUN_FAILED, "a kernel failed");
  char text[MESSAGE_BYTES], *end = text;
  for (char *from = (char *)message->text; *from && end < text + sizeof text - 32; from++) {
    if (*from != WORD_MARK) {
      *end++ = *from;
      continue;
    }
    long word = strtol(from + 1, &from, 10);
    end += sprintf(end, "%ld", word == message->fault ? words[word] >> CODE_BITS : words[word]);
  }
  *end = 0;
  return fail(message->status, "%s", text);
}

static _Thread_local const LectOptions *options;

LectStatus interpret(LectModel *model, Workspace *workspace, Word start) {
  Word *words = workspace->words;
  for (words[STATE_POSITION] = start;;) {
    options = &model->options;
    switch (lect_resume(words)) {
      case STATUS_DONE: return LECT_OK;
      case STATUS_FAILED: return report(workspace);
      case STATUS_NEEDS_BLOCK: TRY(add_block(workspace, words[STATE_DETAIL])); break;
      case STATUS_NEEDS_ARENA: TRY(grow_arena(words, words[STATE_DETAIL])); break;
    }
  }
}

typedef struct {
  Word kernel, words, slots, tasks, shares;
} Step;

static void run_share(void *data, int64_t share) {
  const Step *step = data;
  Word begin = step->tasks * share / step->shares, end = step->tasks * (share + 1) / step->shares;
  lect_run_tasks(step->kernel, step->words, step->slots, begin, end, share);
}

/* The interpreter calls this for each kernel. */
Word lect_run_step(Word kernel, Word words, Word slots, Word tasks, Word work, Word threads) {
  const LectOptions *own = options;
  if (!own->parallel_for) return lect_run_on_pool(kernel, words, slots, tasks, work, threads);
  Step step = {kernel, words, slots, tasks, work / CYCLES_PER_THREAD};
  if (step.shares > threads) step.shares = threads;
  if (step.shares > tasks) step.shares = tasks;
  if (step.shares < 2) return lect_run_tasks(kernel, words, slots, 0, tasks, 0);
  own->parallel_for(own->context, step.shares, run_share, &step);
  options = own; /* This thread may have run another model while it waited. */
  return 0;
}
