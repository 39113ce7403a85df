/* Vectors, sums across a warp, and the grid's barrier. Follows cuda.h or hip.h. */

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;

extern __shared__ __attribute__((aligned(32))) char block_memory[];

/* No pass for a GPU needs its alarm. */
template <class T> INLINE T watch(T value, T probe) { return value; }
#define watchf watch

/* A kernel's one parameter. */
template <int N> struct Addresses { char* at[N]; };

template <class T, int N> struct alignas(sizeof(T) * N) Vector { T at[N]; };

template <int N, class T> INLINE Vector<T, N> load_vector(const T* from, bool wanted) {
  Vector<T, N> loaded = {};
  if (wanted) loaded = *(const Vector<T, N>*)__builtin_assume_aligned(from, sizeof loaded);
  return loaded;
}

template <int N, class T> INLINE void store_vector(T* to, Vector<T, N> value) {
  *(Vector<T, N>*)__builtin_assume_aligned(to, sizeof value) = value;
}

/* The value of the thread whose number differs from this one's in the bit `distance`. */
template <class T> INLINE T exchange(T value, int distance) {
  union { unsigned words[(sizeof(T) + 3) / 4]; T value; } both = {};
  both.value = value;
  for (unsigned& word : both.words) word = exchange_word(word, distance);
  return both.value;
}

/* This block's number when the count starts at the block `first`. */
INLINE int shifted_block(unsigned first) {
  int number = late(blockIdx.x) - first;
  while (number < 0) number += gridDim.x;
  return number;
}

/* Into shared memory, where they stay for the whole kernel. */
template <class Piece> OUTLINE void keep_weights(unsigned to, const void* __restrict from, int count) {
#pragma unroll 8
  for (int at = threadIdx.x; at < count; at += THREADS) ((Piece*)(block_memory + to))[at] = ((const Piece*)from)[at];
}

/* In host memory. The host sets `interrupt`, and the first block that stops sets `status`. */
struct Mailbox { volatile int status, interrupt; };

struct Team {
  const char* weights;
  unsigned* arrivals; /* Bit 31 turns over with each barrier, bits 1 to 30 count blocks, and bit 0 says stop. */
  Mailbox* mailbox;
  char* stack_start;  /* For recursion by native calls */
};

/* All threads of a block call it together. The other blocks leave at their next barrier. */
INLINE void stop(Team team, int status) {
  if (threadIdx.x == 0 && !(atomicOr(team.arrivals, 1u) & 1)) team.mailbox->status = status;
  leave();
}

INLINE void poll_interrupt(Team team, int64_t trip, int status) {
  if (trip % 1024 == 1023 && __syncthreads_or(threadIdx.x == 0 && team.mailbox->interrupt)) stop(team, status);
}

/* The steps of all blocks add up to 2^31, so the count is back at zero for the next barrier and the next launch. */
template <bool can_stop> INLINE void grid_barrier(Team team) {
  unsigned now = 0;
  release_writes();
  __syncthreads();
  if (threadIdx.x == 0) {
    unsigned before = add_released(team.arrivals, blockIdx.x ? 2 : 0x80000000u - 2 * (gridDim.x - 1));
    do now = load_acquired(team.arrivals);
    while (!((before ^ now) >> 31) && !(now & 1));
  }
  if (!can_stop) __syncthreads();
  else if (__syncthreads_or(now & 1)) leave();
  acquire_writes();
}

/* The address of a local variable tells how much of the thread's stack is in use. */
INLINE bool stack_is_full(Team team, int64_t limit) {
  volatile char here = 0;
  int64_t used = (int64_t)team.stack_start - (int64_t)&here;
  return used > limit || -used > limit;
}
