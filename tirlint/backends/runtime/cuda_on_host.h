// As much of CUDA as tirlint's source uses, for a machine with no GPU.
//
// Blocks run one after another. A block's threads are fibers, and each runs until it ends or has
// to wait. Every access to memory that threads share is checked against the one before it.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __host__
#define __launch_bounds__(threads)
#define __shared__ thread_local
#define __align__(bytes) __attribute__((aligned(bytes)))
#ifdef __FLT16_MAX__
typedef _Float16 __half;
#endif

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
static dim3 threadIdx, blockIdx;

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum { cudaMemcpyDefault, cudaFuncAttributeMaxDynamicSharedMemorySize };
typedef int cudaEvent_t;

static const char *cudaGetErrorString(cudaError_t) { return "out of memory"; }
static cudaError_t cudaGetLastError() { return cudaSuccess; }
template <class T> cudaError_t cudaMalloc(T **memory, size_t bytes) {
  *memory = (T *)aligned_alloc(256, (bytes / 256 + 1) * 256);
  return *memory ? cudaSuccess : cudaErrorMemoryAllocation;
}
static cudaError_t cudaFree(void *memory) { return free(memory), cudaSuccess; }
static cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, int) {
  return memcpy(to, from, bytes), cudaSuccess;
}
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel, int, int) { return cudaSuccess; }

// Time on fibers says nothing about a GPU, so events measure none.
static cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = 0, cudaSuccess; }
static cudaError_t cudaEventRecord(cudaEvent_t) { return cudaSuccess; }
static cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
static cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
static cudaError_t cudaEventElapsedTime(float *time, cudaEvent_t, cudaEvent_t) {
  return *time = 0, cudaSuccess;
}

void tirlint_fault(int check, int64_t a, int64_t b) __attribute__((noreturn));

namespace tirlint {

const int WARP = 32;
const size_t STACK_BYTES = 1 << 20;  // Only the pages that are touched cost anything.
const size_t DYNAMIC_BYTES = 1 << 28;

enum State { READY, AT_BARRIER, IN_WARP, ENDED };

struct Thread {
  State state;
  int barrier;
  int fiber;                // Negative until it starts.
  uint64_t offered, shown;  // What it gives to this shuffle, and gave to the last.
};

struct Fiber {
  ucontext_t context;
  char *stack;
};

static Thread *threads;
static Fiber *fibers;
static ucontext_t scheduler;
static dim3 block_shape;
static int thread_count, current, started, fibers_used;
static void (*run_thread)(void *);
static void *kernel_call;

// A clock that ticks at every launch, block and barrier orders the accesses.
static uint32_t now, launch_time, block_time, barrier_time, *warp_times;

static void enter(int thread) {
  current = thread;
  threadIdx = dim3(thread % block_shape.x, thread / block_shape.x % block_shape.y,
                   thread / block_shape.x / block_shape.y);
}

// A fiber whose thread ends takes the next, so a kernel that never waits needs only one.
static void run_fiber() {
  int own = fibers_used++;
  while (started < thread_count) {
    enter(started++);
    threads[current].fiber = own;
    run_thread(kernel_call);
    threads[current].state = ENDED;
  }
}

static void wait(State state, int barrier) {
  threads[current].state = state;
  threads[current].barrier = barrier;
  swapcontext(&fibers[threads[current].fiber].context, &scheduler);
}

static bool release_warps() {
  bool any = false;
  for (int t = 0; t < thread_count; t++) {
    threads[t].shown = threads[t].offered;
    if (threads[t].state != IN_WARP) continue;
    threads[t].state = READY;
    warp_times[t / WARP] = now + 1;
    any = true;
  }
  now += any;
  return any;
}

static bool release_block() {
  int waiting = 0, barrier = 0;
  for (int t = 0; t < thread_count; t++) {
    if (threads[t].state != AT_BARRIER || (waiting && threads[t].barrier != barrier)) continue;
    barrier = threads[t].barrier;
    threads[t].state = READY;
    waiting++;
  }
  if (waiting && waiting < thread_count) tirlint_fault(barrier, waiting, thread_count);
  barrier_time = ++now;
  return waiting;
}

static void run_block() {
  block_time = ++now;
  started = fibers_used = 0;
  for (int t = 0; t < thread_count; t++) threads[t] = Thread{READY, 0, -1, 0, 0};
  while (started < thread_count) {
    Fiber *fiber = &fibers[fibers_used];
    if (!fiber->stack && !(fiber->stack = (char *)malloc(STACK_BYTES))) abort();
    getcontext(&fiber->context);
    fiber->context.uc_stack.ss_sp = fiber->stack;
    fiber->context.uc_stack.ss_size = STACK_BYTES;
    fiber->context.uc_link = &scheduler;
    makecontext(&fiber->context, run_fiber, 0);
    swapcontext(&scheduler, &fiber->context);
  }
  while (release_warps() || release_block()) {
    for (int t = 0; t < thread_count; t++) {
      if (threads[t].state != READY) continue;
      enter(t);
      swapcontext(&scheduler, &fibers[threads[t].fiber].context);
    }
  }
}

template <class Call> void launch(dim3 grid, dim3 block, size_t dynamic_bytes, Call call) {
  block_shape = block;
  thread_count = block.x * block.y * block.z;
  threads = (Thread *)calloc(thread_count, sizeof(Thread));
  fibers = (Fiber *)calloc(thread_count, sizeof(Fiber));
  warp_times = (uint32_t *)calloc(thread_count / WARP + 1, sizeof(uint32_t));
  if (!threads || !fibers || !warp_times || dynamic_bytes > DYNAMIC_BYTES) abort();
  kernel_call = &call;
  run_thread = [](void *call) { (*(Call *)call)(); };
  launch_time = ++now;
  for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block();
  for (int t = 0; t < thread_count; t++) free(fibers[t].stack);
  free(threads), free(fibers), free(warp_times);
}

template <class T> T shuffle(T value, int lane, int width) {
  memcpy(&threads[current].offered, &value, sizeof value);
  wait(IN_WARP, 0);
  int source = current - current % width + lane;
  if (lane >= 0 && lane < width && source < thread_count) {
    memcpy(&value, &threads[source].shown, sizeof value);
  }
  return value;
}

struct Touch {
  uint32_t time;
  int thread;
};

struct Cell {
  Touch write, read;
};

// The history of one storage, in cells of the smallest element that it is accessed by.
struct History {
  Cell *cells;
  int64_t count;
};

struct Place {
  History *history;
  const void *start;
  int cell_bytes;
  bool is_shared;
  int check;

  Cell *cells(const void *address, int count) const {
    int64_t first = ((const char *)address - (const char *)start) / cell_bytes;
    if (first + count > history->count) {
      int64_t grown = 2 * (first + count);
      if (!(history->cells = (Cell *)realloc(history->cells, grown * sizeof(Cell)))) abort();
      memset(history->cells + history->count, 0, (grown - history->count) * sizeof(Cell));
      history->count = grown;
    }
    return history->cells + first;
  }

  bool is_ordered(Touch touch) const {
    if (touch.time < block_time) return is_shared || touch.time < launch_time;
    bool same_warp = touch.thread / WARP == current / WARP;
    return touch.thread == current || touch.time < barrier_time ||
           (same_warp && touch.time < warp_times[current / WARP]);
  }

  // Shared memory that this block has not written holds rubbish, not the last block's values.
  bool is_unwritten(const Cell *cell) const { return is_shared && cell->write.time < block_time; }
};

template <class T> __attribute__((noinline)) T read(const T *address, Place place) {
  T value = *address;
  int size = place.cell_bytes, count = sizeof(T) / size;
  Cell *cell = place.cells(address, count);
  for (int i = 0; i < count; i++, cell++) {
    if (!place.is_ordered(cell->write)) tirlint_fault(place.check, cell - place.history->cells, 0);
    if (place.is_unwritten(cell)) memset((char *)&value + i * size, 0xff, size);
    if (place.is_ordered(cell->read)) cell->read = Touch{now, current};
  }
  return value;
}

// Storing the value that a cell already holds races with nothing: TVM's copies often do.
template <class T, class Value>
__attribute__((noinline)) void write(T *address, Value given, Place place) {
  T value = given;
  int size = place.cell_bytes, count = sizeof(T) / size;
  Cell *cell = place.cells(address, count);
  for (int i = 0; i < count; i++, cell++) {
    bool changes = place.is_unwritten(cell) ||
                   memcmp((char *)address + i * size, (char *)&value + i * size, size) != 0;
    bool follows_write = place.is_ordered(cell->write), follows_read = place.is_ordered(cell->read);
    if (changes && !(follows_write && follows_read)) {
      tirlint_fault(place.check, cell - place.history->cells, 0);
    }
    if (changes || !follows_write) {
      cell->write = Touch{now, current};
    } else if (follows_read) {
      cell->read = Touch{now, current};  // It counts on the old value, as a reader does.
    }
  }
  *address = value;
}

}  // namespace tirlint

#define LAUNCH(kernel, grid, block, bytes, ...) \
  tirlint::launch(grid, block, bytes, [&] { kernel(__VA_ARGS__); })
#define DYNAMIC_SHARED(name) static __align__(16) unsigned char name[tirlint::DYNAMIC_BYTES]

static void tirlint_barrier(int check) { tirlint::wait(tirlint::AT_BARRIER, check); }
static void __syncthreads() { tirlint_barrier(-1); }
static void __syncwarp() { tirlint::wait(tirlint::IN_WARP, 0); }
static unsigned __activemask() { return ~0u; }

static unsigned tirlint_mask(unsigned mask, int check) {
  if (!(mask >> tirlint::current % tirlint::WARP & 1)) tirlint_fault(check, 0, 0);
  return mask;
}

template <class T> T __shfl_sync(unsigned, T value, int lane, int width) {
  return tirlint::shuffle(value, lane & (width - 1), width);
}
template <class T> T __shfl_down_sync(unsigned, T value, int by, int width) {
  return tirlint::shuffle(value, tirlint::current % width + by, width);
}
template <class T> T __shfl_up_sync(unsigned, T value, int by, int width) {
  return tirlint::shuffle(value, tirlint::current % width - by, width);
}
template <class T> T __shfl_xor_sync(unsigned, T value, int bits, int width) {
  return tirlint::shuffle(value, tirlint::current % width ^ bits, width);
}
