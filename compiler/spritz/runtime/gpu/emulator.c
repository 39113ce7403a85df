/* Runs a GPU kernel on one core, with a fiber for each thread.

   Each warp, and each block, goes as far as it can before the next one starts, and their order varies from launch
   to launch. So a missing barrier lets a reader overtake its writer, and find poison or an old value. Memory is
   sequentially consistent here: a missing fence or a stale cache does not show. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SUCCESS, DEADLOCK, MISALIGNED, NO_MEMORY, SHARED_OVERRUN };
enum { POISON = 0xff, MAX_WARP = 64, MAX_WARPS = 32, STACK_BYTES = 64 << 10, MARGIN_BYTES = 4096 };
typedef enum { READY, PAUSED, AT_SHUFFLE, AT_SYNC, DONE } State;

#if defined __x86_64__
typedef void* Context;
void switch_context(Context* from, Context* to);
__asm__(".text\nswitch_context:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

static void make_context(Context* context, char* stack, size_t bytes, void (*start)(void)) {
  void** top = (void**)(stack + bytes);
  top[-2] = start;
  *context = top - 8;
}
#else
#include <ucontext.h>
typedef ucontext_t Context;
#define switch_context swapcontext

static void make_context(Context* context, char* stack, size_t bytes, void (*start)(void)) {
  getcontext(context);
  context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
  makecontext(context, start, 0);
}
#endif

typedef struct { void (*run)(void** params); int warp; } Entry;
typedef struct { Context context; State state; } Thread;
typedef struct { int arrived, rounds; unsigned words[2][MAX_WARP]; } Warp;
typedef struct {
  Thread* threads;
  char* memory;
  unsigned number;
  int arrived, done, votes, outcome;
  Warp warps[MAX_WARPS];
} Block;
typedef struct { unsigned x; } Position;

Position threadIdx, blockIdx, gridDim;
char* current_block_memory;
unsigned launches; /* Decides the order of the next launch. */

static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
static const Entry* entry;
static void** parameters;
static int block_size, error;
static unsigned order, progress;
static Context scheduler;
static Block* block;

static void suspend(State state) {
  Thread* thread = &block->threads[threadIdx.x];
  thread->state = state;
  switch_context(&thread->context, &scheduler);
}

static void wake(Thread* threads, int count, State waiting) {
  for (int at = 0; at < count; at++)
    if (threads[at].state == waiting) threads[at].state = READY;
  progress++;
}

void note_progress(void) { progress++; }
void pause_thread(void) { suspend(PAUSED); }

void end_thread(void) {
  block->done++;
  progress++;
  suspend(DONE);
}

void fail_misaligned(void) {
  error = MISALIGNED;
  end_thread();
}

int sync_block(int vote) {
  block->votes |= vote != 0;
  if (++block->arrived == block_size) {
    block->outcome = block->votes;
    block->arrived = block->votes = 0;
    wake(block->threads, block_size, AT_SYNC);
    suspend(READY);
  } else {
    suspend(AT_SYNC);
  }
  return block->outcome;
}

unsigned exchange_in_warp(unsigned word, int distance) {
  int lane = threadIdx.x % entry->warp;
  Warp* warp = &block->warps[threadIdx.x / entry->warp];
  unsigned* words = warp->words[warp->rounds % 2];
  words[lane] = word;
  if (++warp->arrived == entry->warp) {
    warp->arrived = 0;
    warp->rounds++;
    wake(&block->threads[threadIdx.x - lane], entry->warp, AT_SHUFFLE);
  } else {
    suspend(AT_SHUFFLE);
  }
  return words[(lane ^ distance) % entry->warp];
}

static void start_thread(void) {
  entry->run(parameters);
  end_thread();
}

/* The one of `count` whose turn is `turn`: forwards or backwards, from the end or from somewhere inside. */
static unsigned in_order(unsigned turn, unsigned count) {
  unsigned shifted = (turn + (order & 2 ? order * 2654435761u >> 8 : 0)) % count;
  return order & 1 ? count - 1 - shifted : shifted;
}

static int run_warp(int first) {
  int ran = 0;
  for (int turn = 0; turn < entry->warp; turn++) {
    threadIdx.x = first + in_order(turn, entry->warp);
    if (block->threads[threadIdx.x].state == READY) {
      switch_context(&scheduler, &block->threads[threadIdx.x].context);
      ran = 1;
    }
  }
  return ran;
}

static void run_block(Block* next) {
  block = next;
  blockIdx.x = block->number;
  current_block_memory = block->memory;
  for (int at = 0; at < block_size; at++)
    if (block->threads[at].state == PAUSED) block->threads[at].state = READY;
  for (int ran = 1, warps = block_size / entry->warp; ran && !error;) {
    ran = 0;
    for (int turn = 0; turn < warps; turn++)
      while (run_warp(in_order(turn, warps) * entry->warp)) ran = 1;
  }
}

/* Runs the blocks whose turns start at `first`, all resident at once, to their end. */
static void run_resident(Block* blocks, unsigned count, unsigned first, char* stacks, size_t shared_bytes) {
  for (unsigned at = 0; at < count; at++) {
    blocks[at] = (Block){blocks[at].threads, blocks[at].memory, in_order(first + at, gridDim.x)};
    memset(blocks[at].memory, POISON, shared_bytes + MARGIN_BYTES);
    for (int number = 0; number < block_size; number++, stacks += STACK_BYTES) {
      /* Stacks that all began at a page's end would crowd into a few sets of the cache. */
      make_context(&blocks[at].threads[number].context, stacks, STACK_BYTES - number % 32 * 64, start_thread);
      blocks[at].threads[number].state = READY;
    }
  }
  for (unsigned finished = 0, before; finished < count && !error;) {
    before = progress;
    finished = 0;
    for (unsigned at = 0; at < count; at++) {
      run_block(&blocks[at]);
      finished += blocks[at].done == block_size;
    }
    if (finished < count && progress == before && !error) error = DEADLOCK;
  }
  for (unsigned at = 0; at < count; at++)
    for (int beyond = 0; beyond < MARGIN_BYTES; beyond++)
      if (blocks[at].memory[shared_bytes + beyond] != (char)POISON) error = SHARED_OVERRUN;
}

static int run_grid(const Entry* kernel, unsigned blocks, unsigned resident, unsigned threads, size_t shared_bytes,
                    void** params) {
  size_t memory_bytes = (shared_bytes + 2 * MARGIN_BYTES) / MARGIN_BYTES * MARGIN_BYTES;
  size_t each = (size_t)threads * (STACK_BYTES + sizeof(Thread)) + memory_bytes + sizeof(Block);
  char* arena = mmap(0, resident * each, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) return NO_MEMORY;
#ifdef MADV_NOHUGEPAGE
  madvise(arena, resident * each, MADV_NOHUGEPAGE);
#endif
  char* memories = arena + (size_t)resident * threads * STACK_BYTES;
  Thread* all_threads = (Thread*)(memories + resident * memory_bytes);
  Block* all_blocks = (Block*)(all_threads + (size_t)resident * threads);
  for (unsigned at = 0; at < resident; at++)
    all_blocks[at] = (Block){all_threads + (size_t)at * threads, memories + at * memory_bytes};

  pthread_mutex_lock(&one_at_a_time);
  entry = kernel, parameters = params, block_size = threads, gridDim.x = blocks, error = SUCCESS, order = launches++;
  for (unsigned first = 0; first < blocks && !error; first += resident)
    run_resident(all_blocks, resident, first, arena, shared_bytes);
  int outcome = error;
  pthread_mutex_unlock(&one_at_a_time);
  munmap(arena, resident * each);
  return outcome;
}

/* The driver's calls, with the drivers' signatures. An ordinary launch keeps only one block resident. */

int launch(const Entry* kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
           unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void* stream, void** params, void** extra) {
  return run_grid(kernel, blocks, 1, threads, shared_bytes, params);
}

int launch_cooperatively(const Entry* kernel, unsigned blocks, unsigned threads, unsigned shared_bytes, void** params) {
  return run_grid(kernel, blocks, blocks, threads, shared_bytes, params);
}

int copy(void* to, const void* from, uint64_t bytes, void* stream) {
  memcpy(to, from, bytes);
  return SUCCESS;
}

int synchronize(void* stream) { return SUCCESS; }
