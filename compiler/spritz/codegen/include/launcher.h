/* Native host code that launches GPU kernels. CUDA's and HIP's calls have the same signatures. */
#include <setjmp.h>
#include <stdint.h>

typedef struct {
  int (*launch)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
                void* stream, void** params, void** extra);
  int (*to_host)(void* to, const void* from, uint64_t bytes, void* stream);
  int (*to_device)(void* to, const void* from, uint64_t bytes, void* stream);
  int (*synchronize)(void* stream);
  void* const* functions;
  void* stream;
  char* weights;
  char* scratch;
  volatile int* interrupt;
} Launcher;

typedef struct { Launcher calls; jmp_buf exit; int status; } Host;

/* A positive status is the program's own, and a negative one is the driver's error. */
static void stop(Host* host, int status) {
  host->status = status;
  _longjmp(host->exit, 1);
}

static void check(Host* host, int error) {
  if (error) stop(host, -error);
}

static void launch(Host* host, int number, unsigned blocks, unsigned shared_bytes, void* addresses) {
  const Launcher* calls = &host->calls;
  check(host, calls->launch(calls->functions[number], blocks, 1, 1, THREADS, 1, 1, shared_bytes, calls->stream,
                            &addresses, 0));
}

static int64_t fetch(Host* host, const void* from, int bytes) {
  int64_t value = 0;
  check(host, host->calls.to_host(&value, from, bytes, host->calls.stream));
  check(host, host->calls.synchronize(host->calls.stream));
  return value;
}

/* The driver has taken its copy of pageable memory when the call returns. */
static void put(Host* host, int64_t* to, int64_t value) {
  check(host, host->calls.to_device(to, &value, sizeof value, host->calls.stream));
}
