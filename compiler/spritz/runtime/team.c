/* The persistent thread team, one for the process. The calling thread is worker 0. Follows team.h. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <ucontext.h>

enum { MAX_WORKERS = 1024, PATIENCE_CYCLES = 100000 };
enum { SPINS = 32, SPIN_NANOSECONDS = 300000, NAP_NANOSECONDS = 20000, MOVE_NANOSECONDS = 5000000 };
enum { AWAKE_NANOSECONDS = 1000000 }; /* A helper that has had no work for this long sleeps. */

typedef struct {
  _Alignas(CACHE_LINE) uint64_t posted;
  int asleep;
  const Job* job;
  void* const* args;
  _Alignas(CACHE_LINE) uint64_t done;
  pthread_mutex_t lock;
  pthread_cond_t wake;
} Mailbox;

static pthread_mutex_t team_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int team_size = 1;
static Mailbox mailboxes[MAX_WORKERS];
static Arrival arrivals[MAX_WORKERS];
static _Alignas(CACHE_LINE) volatile int cores[MAX_WORKERS];
static struct { _Alignas(CACHE_LINE) int value; } team_status;

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Notes where a worker runs, and tells whether another of the first `workers` was last seen there too. */
static int shares_core(int id, int workers) {
#if defined __linux__
  int core = sched_getcpu();
  if (cores[id] != core) cores[id] = core;
  for (int other = 0; other < workers; other++)
    if (other != id && cores[other] == core) return 1;
#endif
  return 0;
}

/* Schedulers can be slow to part two threads that wake each other, so a helper tries a core without teammates. */
static void move_away(int workers) {
#if defined __linux__
  static __thread int64_t next_try;
  cpu_set_t allowed, free;
  if (nanoseconds() < next_try || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  next_try = nanoseconds() + MOVE_NANOSECONDS;
  free = allowed;
  for (int id = 0; id < workers; id++) CPU_CLR(cores[id], &free);
  if (CPU_COUNT(&free) && !sched_setaffinity(0, sizeof free, &free)) sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

typedef struct { unsigned spins; int64_t since; } Wait;

/* One more moment of waiting. Returns how many nanoseconds it has lasted, or zero while that is very few.
   Yielding to a stranger would cost a whole time slice for each barrier, so only a teammate is yielded to. */
static int64_t relax(Wait* wait, int id, int workers) {
#if defined __x86_64__
  __builtin_ia32_pause();
#elif defined __aarch64__
  __asm__ volatile("isb");
#endif
  if (++wait->spins < SPINS) return 0;
  if (wait->spins == SPINS) wait->since = nanoseconds();
  if (shares_core(id, workers)) {
    if (id) move_away(workers);
    sched_yield();
  }
  return nanoseconds() - wait->since + 1;
}

/* A nap is shorter than the spinning before it, so two workers that wait for each other fall back into step. */
static void nap_after(int64_t waited) {
  if (waited > SPIN_NANOSECONDS) nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, 0);
}

static void report(int* status, int value) {
  int none = FINISHED;
  __atomic_compare_exchange_n(status, &none, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

__attribute__((noreturn)) static void stop(Worker* w, int status) {
  report(w->status, status);
  _longjmp(w->exit, 1);
}

static void wait_for(Worker* w, const Arrival* other) {
  for (Wait wait = {0}; __atomic_load_n(&other->rounds, __ATOMIC_ACQUIRE) < w->rounds;) {
    poll_status(w);
    nap_after(relax(&wait, w->id, w->job->workers));
  }
}

/* Python acts on a signal only between bytecodes, so the main thread's calls listen for Ctrl-C themselves. */
static pthread_t main_thread;
static struct sigaction python_action;
static int* volatile listener;

static void on_interrupt(int signal) {
  int* status = listener;
  if (status) report(status, INTERRUPTED);
  python_action.sa_handler(signal);
}

static void listen_for_interrupt(int* status) {
  sigaction(SIGINT, 0, &python_action);
  if (python_action.sa_handler == SIG_DFL || python_action.sa_handler == SIG_IGN) return;
  if (python_action.sa_flags & SA_SIGINFO) return;
  struct sigaction ours = python_action;
  ours.sa_handler = on_interrupt;
  listener = status;
  sigaction(SIGINT, &ours, 0);
}

static void check_in(Worker* w) {
  if (!w->has_checked_in && pthread_equal(pthread_self(), main_thread)) listen_for_interrupt(w->status);
  w->has_checked_in = 1, w->patience = PATIENCE_CYCLES;
  poll_status(w);
}

static void run_guarded(Worker* w) {
  if (!_setjmp(w->exit)) w->job->run(w, w->args);
}

static __thread Worker* entering;
static void enter(void) { run_guarded(entering); }

static void work(const Job* job, void* const* args, int id, int* status) {
  Worker w;
  if (job->workers > 1) shares_core(id, 0);
  w.id = id, w.job = job, w.args = args, w.own = job->own + id * job->own_bytes;
  w.arrivals = arrivals, w.rounds = 0, w.status = status, w.wait = wait_for, w.stop = stop;
  w.check_in = check_in, w.has_checked_in = 0, w.patience = PATIENCE_CYCLES;
  if (!job->stack_bytes) return run_guarded(&w);
  /* Recursion gets a stack of known size, since the caller's may be small. */
  ucontext_t outside, inside;
  getcontext(&inside);
  inside.uc_stack.ss_sp = w.own + job->own_bytes - job->stack_bytes;
  inside.uc_stack.ss_size = job->stack_bytes;
  inside.uc_link = &outside;
  w.stack_limit = (char*)inside.uc_stack.ss_sp + job->stack_bytes / 16;
  makecontext(&inside, enter, 0);
  entering = &w;
  swapcontext(&outside, &inside);
}

static void await_job(Mailbox* box) {
  for (Wait wait = {0}; __atomic_load_n(&box->posted, __ATOMIC_ACQUIRE) == box->done;) {
    if (relax(&wait, box - mailboxes, team_size) < AWAKE_NANOSECONDS) continue;
    pthread_mutex_lock(&box->lock);
    __atomic_store_n(&box->asleep, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&box->posted, __ATOMIC_SEQ_CST) == box->done) pthread_cond_wait(&box->wake, &box->lock);
    __atomic_store_n(&box->asleep, 0, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&box->lock);
  }
}

static void* helper(void* mailbox) {
  for (Mailbox* box = mailbox;;) {
    await_job(box);
    work(box->job, box->args, box - mailboxes, &team_status.value);
    __atomic_store_n(&box->done, box->done + 1, __ATOMIC_RELEASE);
  }
  return 0;
}

static int grow_team(int workers) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); /* Signals are for the program's own threads. */
  for (pthread_t thread; team_size < workers && team_size < MAX_WORKERS; team_size++) {
    Mailbox* box = &mailboxes[team_size];
    *box = (Mailbox){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&thread, 0, helper, box)) break;
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, 0);
  return team_size >= workers;
}

static void post(Mailbox* box, const Job* job, void* const* args) {
  box->job = job, box->args = args;
  __atomic_store_n(&box->posted, box->posted + 1, __ATOMIC_SEQ_CST);
  if (!__atomic_load_n(&box->asleep, __ATOMIC_SEQ_CST)) return;
  pthread_mutex_lock(&box->lock);
  pthread_cond_signal(&box->wake);
  pthread_mutex_unlock(&box->lock);
}

static int run(const Job* job, void* const* args, int* status) {
  for (int id = 1; id < job->workers; id++) post(&mailboxes[id], job, args);
  work(job, args, 0, status);
  for (int id = 1; id < job->workers; id++) {
    Mailbox* box = &mailboxes[id];
    for (Wait wait = {0}; __atomic_load_n(&box->done, __ATOMIC_ACQUIRE) != box->posted;)
      nap_after(relax(&wait, 0, job->workers));
  }
  if (listener == status) sigaction(SIGINT, &python_action, 0), listener = 0;
  return *status;
}

static int launch(const Job* job, void* const* args) {
  int status = FINISHED;
  if (job->workers == 1) return run(job, args, &status);
  pthread_mutex_lock(&team_lock);
  status = NO_THREADS;
  if (team_size >= job->workers || grow_team(job->workers)) {
    for (int id = 0; id < job->workers; id++) arrivals[id].rounds = 0;
    team_status.value = FINISHED;
    status = run(job, args, &team_status.value);
  }
  pthread_mutex_unlock(&team_lock);
  return status;
}

/* Cores may be far apart, busy or asleep, and then a short program is faster on one. Both ways give the same bits.
   So the other way is tried now and then, the more seldom the more time the last trial lost. */
enum { SHORT_NANOSECONDS = 2000000, WARMING_CALLS = 2, TRIAL_CALLS = 16, CALLS_BETWEEN = 64, CALLS_PER_LOST_CALL = 400 };

static void note_time(Pace* pace, float taken) {
  int tried = ++pace->calls - pace->next_trial - WARMING_CALLS;
  if (pace->calls <= pace->next_trial) {
    if (taken > 4 * pace->usual && pace->calls > TRIAL_CALLS) taken = 4 * pace->usual;
    pace->usual += (taken - pace->usual) / (pace->calls <= WARMING_CALLS + 1 ? 1 : TRIAL_CALLS);
    if (pace->calls == pace->next_trial && pace->usual > SHORT_NANOSECONDS && !pace->alone) pace->calls = TRIAL_CALLS;
  } else if (tried > 0) {
    float lost = (pace->excess += taken - pace->usual) / pace->usual;
    if (tried < TRIAL_CALLS && lost < TRIAL_CALLS / 4) return;
    /* One thread has to be clearly faster. */
    int alone = pace->alone ? lost > 0 : lost < -0.1f * TRIAL_CALLS;
    int wait = alone != pace->alone || lost < 0 ? 0 : CALLS_PER_LOST_CALL * (lost < TRIAL_CALLS ? lost : TRIAL_CALLS);
    *pace = (Pace){.alone = alone, .next_trial = CALLS_BETWEEN + wait};
  }
}

int spritz_launch(Job* job, void* const* args) {
  if (!job->may_run_alone) return launch(job, args);
  Pace* pace = &job->pace;
  if (!pace->next_trial) pace->next_trial = CALLS_BETWEEN;
  Job chosen = *job;
  if (pace->alone != (pace->calls >= pace->next_trial)) chosen.workers = 1;
  int64_t start = nanoseconds();
  int status = launch(chosen.workers == 1 ? &chosen : job, args);
  note_time(pace, nanoseconds() - start + 1);
  return status;
}

/* A forked child has none of the helpers, and the thread that forked is its main one. */
static void forget_team(void) {
  team_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  team_size = 1;
  if (listener) sigaction(SIGINT, &python_action, 0), listener = 0;
  main_thread = pthread_self();
}

void spritz_start(pthread_t python_main_thread) {
  main_thread = python_main_thread;
  pthread_atfork(0, 0, forget_team);
}
