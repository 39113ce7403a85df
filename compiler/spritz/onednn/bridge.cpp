/* Runs oneDNN's primitives on the thread team, through the thread-pool interface that it has only for C++. */
#include <atomic>
#include <sched.h>
#include <stdlib.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_threadpool.h>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

enum { SPINS = 4096, ALIGNMENT = 128, SCRATCH = -1, OUT_OF_MEMORY = -1 };

/* As in library.py. */
struct Argument { const_dnnl_memory_desc_t layout; int64_t role, operand, offset; };
struct Stage { dnnl_primitive_t primitive; int64_t count; Argument arguments[4]; };
struct Call { dnnl_engine_t engine; int64_t workers, scratch_bytes, count; Stage stages[4]; };

/* What the first worker offers to the others. The team runs one program at a time, so there is one offer. */
static struct alignas(CACHE_LINE) {
  const std::function<void(int, int)>* part;
  int parts;
  std::atomic<int> unclaimed, unfinished;
} offer;

static thread_local bool in_part;

static void run_part(int number) {
  in_part = true;
  (*offer.part)(number, offer.parts);
  in_part = false;
  offer.unfinished--;
}

/* Parts are claimed, not assigned, so that nobody waits for a worker that has left after a fault or Ctrl-C. */
static void help() {
  for (int left = offer.unclaimed; left > 0;)
    if (offer.unclaimed.compare_exchange_weak(left, left - 1)) run_part(offer.parts - left), left = offer.unclaimed;
}

static thread_local struct Pool : dnnl::threadpool_interop::threadpool_iface {
  int workers = 1;
  dnnl_stream_t stream = nullptr;
  char* scratch = nullptr;
  int64_t scratch_bytes = 0;

  ~Pool() { dnnl_stream_destroy(stream), free(scratch); }
  int get_num_threads() const { return workers; }
  bool get_in_parallel() const { return in_part; }
  uint64_t get_flags() const { return 0; }
  void wait() {}

  void parallel_for(int parts, const std::function<void(int, int)>& part) {
    if (workers == 1 || parts < 2) {
      for (int number = 0; number < parts; number++) part(number, parts);
      return;
    }
    offer.part = &part, offer.parts = parts, offer.unfinished = parts, offer.unclaimed = parts - 1;
    run_part(0);
    help();
    for (unsigned spins = 0; offer.unfinished; spins++)
      if (spins >= SPINS) sched_yield();
  }
} pool;

static bool run_stage(const Call* call, const Stage& stage, char* const* operands) {
  dnnl_exec_arg_t arguments[4] = {};
  bool failed = false;
  for (int n = 0; n < stage.count; n++) {
    const Argument& argument = stage.arguments[n];
    char* base = argument.operand == SCRATCH ? pool.scratch : operands[argument.operand];
    arguments[n].arg = argument.role;
    failed |= dnnl_memory_create(&arguments[n].memory, argument.layout, call->engine, base + argument.offset);
  }
  failed = failed || dnnl_primitive_execute(stage.primitive, pool.stream, stage.count, arguments);
  for (int n = 0; n < stage.count; n++) dnnl_memory_destroy(arguments[n].memory);
  return !failed;
}

extern "C" bool spritz_execute(const Call* call, char* const* operands) {
  pool.workers = call->workers;
  if (!pool.stream && dnnl_threadpool_interop_stream_create(&pool.stream, call->engine, &pool)) return false;
  if (pool.scratch_bytes < call->scratch_bytes) {
    free(pool.scratch);
    pool.scratch = (char*)aligned_alloc(ALIGNMENT, call->scratch_bytes);
    pool.scratch_bytes = pool.scratch ? call->scratch_bytes : 0;
    if (!pool.scratch) return false;
  }
  for (int n = 0; n < call->count; n++)
    if (!run_stage(call, call->stages[n], operands)) return false;
  return true;
}

/* A kernel. Its first operand starts with the addresses of this function and of the call. */
extern "C" void spritz_kernel(Worker* w, char* const* operands) {
  const Call* call = ((const Call**)operands[0])[1];
  if ((call->workers == 1 || w->id == 0) && !spritz_execute(call, operands)) w->stop(w, OUT_OF_MEMORY);
  if (call->workers == 1) return;
  /* The end of the call counts as a round of the team's barrier, in which all wait for the first worker. */
  __atomic_store_n(&w->arrivals[w->id].rounds, ++w->rounds, __ATOMIC_RELEASE);
  for (unsigned spins = 0; __atomic_load_n(&w->arrivals[0].rounds, __ATOMIC_ACQUIRE) < w->rounds; spins++) {
    help();
    if (spins >= SPINS) poll_status(w), sched_yield();
  }
}
