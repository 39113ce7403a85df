/* What generated programs and the thread team both know. */
#include <setjmp.h>
#include <stdint.h>

enum { FINISHED, INTERRUPTED, TOO_DEEP, NO_THREADS, FIRST_FAULT };
enum { CACHE_LINE = 128 };

typedef struct Worker Worker;
typedef struct { _Alignas(CACHE_LINE) uint64_t rounds; } Arrival;

/* A program with the memory for one call at a time. */
typedef struct {
  void (*run)(Worker*, void* const* args);
  void* const* constants;
  char* shared;
  char* own;           /* Each worker's private memory, one after the other */
  int64_t own_bytes;   /* For one worker, with its stack at the end */
  int64_t stack_bytes; /* Zero to stay on the thread's own stack */
  int64_t max_depth;
  int32_t workers;
  int32_t interruptible;
} Job;

struct Worker {
  int id;
  const Job* job;
  char* own;
  char* stack_limit;
  Arrival* arrivals;
  uint64_t rounds;
  int* status;
  void (*wait)(Worker*, const Arrival*);
  void (*stop)(Worker*, int status) __attribute__((noreturn));
  void* const* args;
  jmp_buf exit;
};

/* Leaves the program if another worker has met a fault, or the user has pressed Ctrl-C. */
static inline void poll_status(Worker* w) {
  if (__builtin_expect(__atomic_load_n(w->status, __ATOMIC_RELAXED), 0)) w->stop(w, INTERRUPTED);
}

/* A dissemination barrier: in round k each worker waits for the one 2^k places before it. */
static inline void barrier(Worker* w, int workers) {
  for (int distance = 1; distance < workers; distance *= 2) {
    const Arrival* other = &w->arrivals[(w->id + workers - distance) % workers];
    __atomic_store_n(&w->arrivals[w->id].rounds, ++w->rounds, __ATOMIC_RELEASE);
    if (__atomic_load_n(&other->rounds, __ATOMIC_ACQUIRE) < w->rounds) w->wait(w, other);
  }
}
