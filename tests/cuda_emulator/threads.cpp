// Runs a kernel's grid on the host, with a fiber for each thread of a block.
//
// A warp runs until all its threads are at a barrier, before the next warp starts, and every other
// block takes its warps and threads backwards. So a missing barrier gives a wrong result.

#undef _FORTIFY_SOURCE  // It forbids a jump to another stack.
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include "cuda.h"

Extent3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum State { AT_EXCHANGE, AT_BARRIER, DONE };
const int WARP = 32, MOST_THREADS = 1024;

struct Fiber {
  jmp_buf resume;
  State state;
  bool exists;
  unsigned long offered, received;
  int distance;
  char stack[64 << 10];
} fibers[MOST_THREADS], *running;

jmp_buf scheduler;
sigjmp_buf failure;
const char *reason;
void (*kernel)(...);
const long *a;

[[noreturn]] void fail(const char *why) { reason = why, siglongjmp(failure, 1); }
void pause_at(State state) {
  running->state = state;
  if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

// Every argument has 64 bits, and a function ignores those that it lacks.
#define EIGHT(n) a[n], a[n + 1], a[n + 2], a[n + 3], a[n + 4], a[n + 5], a[n + 6], a[n + 7]
#define MANY(n) EIGHT(n), EIGHT(n + 8), EIGHT(n + 16), EIGHT(n + 24)
void live() {
  for (;;) kernel(MANY(0), MANY(32), MANY(64), MANY(96)), pause_at(DONE);
}

void resume(unsigned thread) {
  running = &fibers[thread];
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  if (running->exists) _longjmp(running->resume, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {running->stack, 0, sizeof running->stack};
  makecontext(&context, live, 0);
  running->exists = true;
  setcontext(&context);
}

State run_warp(int first, int count, bool backwards) {
  for (Fiber *warp = fibers + first;;) {
    for (int k = 0; k < count; ++k) resume(first + (backwards ? count - 1 - k : k));
    for (int k = 0; k < count; ++k)
      if (warp[k].state != warp[0].state) fail("the threads of a warp wait at different places");
    if (warp[0].state != AT_EXCHANGE) return warp[0].state;
    for (int k = 0; k < count; ++k) warp[k].received = warp[k ^ warp[k].distance].offered;
  }
}

void run_block(bool backwards) {
  const int threads = blockDim.x * blockDim.y * blockDim.z, warps = (threads + WARP - 1) / WARP;
  for (int done = 0; done == 0;) {
    for (int k = 0; k < warps; ++k) {
      const int first = WARP * (backwards ? warps - 1 - k : k);
      done += run_warp(first, threads - first < WARP ? threads - first : WARP, backwards) == DONE;
    }
    if (done && done != warps) fail("some warps have left while others wait at a barrier");
  }
}

}  // namespace

extern "C" {

void __syncthreads() { pause_at(AT_BARRIER); }

unsigned long exchange_bits(unsigned long bits, int distance) {
  running->offered = bits, running->distance = distance;
  pause_at(AT_EXCHANGE);
  return running->received;
}

// What -fsanitize=alignment calls.
void __ubsan_handle_type_mismatch_v1(void *, void *) { fail("a misaligned address"); }

// Gives null, or why the kernel has failed.
const char *launch(void (*function)(...), const Extent3 *geometry, const long *arguments) {
  struct sigaction handler = {}, before;
  handler.sa_handler = [](int) { fail("an illegal address"); };
  sigaction(SIGSEGV, &handler, &before);
  kernel = function, a = arguments, gridDim = geometry[0], blockDim = geometry[1], reason = nullptr;
  if (sigsetjmp(failure, true)) {
    for (Fiber &fiber : fibers) fiber.exists = false;
  } else {
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
      for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(blockIdx.x % 2);
  }
  sigaction(SIGSEGV, &before, nullptr);
  return reason;
}
}
