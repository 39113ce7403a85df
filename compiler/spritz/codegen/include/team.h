/* What generated programs and the thread team both know. */
#include <setjmp.h>
#include <stdint.h>

enum { FINISHED, INTERRUPTED, TOO_DEEP, NO_THREADS, FIRST_FAULT };
enum { CACHE_LINE = 128, EAGER_SPINS = 256 };

typedef struct Worker Worker;
typedef struct { const void* start; int64_t bytes; } Span;
typedef struct { _Alignas(CACHE_LINE) uint64_t rounds; } Arrival;

/* How long recent calls took, from which the runtime chooses between the team and one thread. */
typedef struct {
  float usual, excess; /* Nanoseconds: of a call the chosen way, and lost so far in a trial of the other way */
  int32_t alone, calls, next_trial;
} Pace;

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
  int32_t may_run_alone;
  char apart[CACHE_LINE]; /* Helpers read the rest, and should find it in their caches. */
  Pace pace;
} Job;

struct Worker {
  int id, has_checked_in;
  const Job* job;
  char* own;
  char* stack_limit;
  Arrival* arrivals;
  uint64_t rounds;
  int* status;
  void (*wait)(Worker*, const Arrival*);
  void (*check_in)(Worker*);
  int64_t patience; /* Estimated cycles until the next `check_in` */
  void (*stop)(Worker*, int status) __attribute__((noreturn));
  void* const* args;
  jmp_buf exit;
};

/* Leaves the program if another worker has met a fault, or the user has pressed Ctrl-C. */
static inline void poll_status(Worker* w) {
  if (__builtin_expect(__atomic_load_n(w->status, __ATOMIC_RELAXED), 0)) w->stop(w, INTERRUPTED);
}

/* Loops and calls count their work, so that a short program never pays for listening to Ctrl-C. */
static inline void spend(Worker* w, int64_t cycles) {
  if (__builtin_expect((w->patience -= cycles) < 0, 0)) w->check_in(w);
}

/* Asks for the lines of each span, up to an empty one. */
static inline void fetch(const Span* spans) {
  for (; spans->bytes; spans++)
    for (int64_t at = 0; at < spans->bytes; at += 64) __builtin_prefetch((const char*)spans->start + at);
}

/* A dissemination barrier: in round k each worker waits for the one 2^k places before it.
   What the others are writing is fetched meanwhile, so that it crosses with the news of their arrival, not after it. */
static inline void barrier(Worker* w, int workers, const Span* awaited) {
  for (int distance = 1; distance < workers; distance *= 2) {
    const Arrival* other = &w->arrivals[(w->id + workers - distance) % workers];
    __atomic_store_n(&w->arrivals[w->id].rounds, ++w->rounds, __ATOMIC_RELEASE);
    for (int spins = 0; fetch(awaited), __atomic_load_n(&other->rounds, __ATOMIC_ACQUIRE) < w->rounds; spins++)
      if (spins == EAGER_SPINS) w->wait(w, other);
  }
}
