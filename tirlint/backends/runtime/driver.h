// Calls a kernel on arrays read from a file: driver INPUTS OUTPUTS SECONDS.
//
// It follows the kernel's source and a `tirlint_call` for it. INPUTS holds the symbols, 8 bytes
// each, then each buffer's size, whether it is written, and its bytes. OUTPUTS gets the written
// buffers as the first call leaves them. The kernel is then timed for about SECONDS.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { TIRLINT_FAULTED = 3, TIRLINT_FAILED = 4 };

void tirlint_fault(int check, int64_t a, int64_t b) {
  printf("\nfault %d %lld %lld\n", check, (long long)a, (long long)b);
  fflush(stdout);
  _exit(TIRLINT_FAULTED);
}

static void tirlint_require(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "%s\n", what);
  exit(TIRLINT_FAILED);
}

static void *tirlint_allocate(int64_t bytes) {
  void *memory = aligned_alloc(256, (bytes / 256 + 1) * 256);
  tirlint_require(memory != NULL, "out of memory");
  return memory;
}

#ifdef TIRLINT_CUDA

static void tirlint_check(cudaError_t status) {
  tirlint_require(status == cudaSuccess, cudaGetErrorString(status));
}

static void *tirlint_place(int64_t bytes) {
  void *memory;
  tirlint_check(cudaMalloc(&memory, bytes + 1));
  return memory;
}

static void tirlint_copy(void *to, const void *from, int64_t bytes) {
  tirlint_check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

static double tirlint_timed_call(void **buffers, const tirlint_symbol *symbols) {
  cudaEvent_t start, stop;
  float milliseconds;
  tirlint_check(cudaEventCreate(&start));
  tirlint_check(cudaEventCreate(&stop));
  tirlint_check(cudaEventRecord(start));
  tirlint_check(tirlint_call(buffers, symbols));
  tirlint_check(cudaEventRecord(stop));
  tirlint_check(cudaEventSynchronize(stop));
  tirlint_check(cudaEventElapsedTime(&milliseconds, start, stop));
  tirlint_check(cudaEventDestroy(start));
  tirlint_check(cudaEventDestroy(stop));
  return milliseconds * 1e-3;
}

#else

#define tirlint_place tirlint_allocate
#define tirlint_copy memcpy

static double tirlint_timed_call(void **buffers, const tirlint_symbol *symbols) {
  struct timespec start, stop;
  clock_gettime(CLOCK_MONOTONIC, &start);
  tirlint_call(buffers, symbols);
  clock_gettime(CLOCK_MONOTONIC, &stop);
  return (stop.tv_sec - start.tv_sec) + (stop.tv_nsec - start.tv_nsec) * 1e-9;
}

#endif

static void tirlint_take(void *to, int64_t bytes, FILE *from) {
  tirlint_require(fread(to, 1, bytes, from) == (size_t)bytes, "the inputs are cut short");
}

int main(int count, char **arguments) {
  struct rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  tirlint_require(count == 4, "usage: driver INPUTS OUTPUTS SECONDS");
  FILE *inputs = fopen(arguments[1], "rb"), *outputs = fopen(arguments[2], "wb");
  tirlint_require(inputs && outputs, "cannot open the temporary files");

  tirlint_symbol symbols[TIRLINT_SYMBOLS + 1];
  struct { int64_t bytes, is_written; } headers[TIRLINT_BUFFERS + 1];
  void *first[TIRLINT_BUFFERS + 1], *buffers[TIRLINT_BUFFERS + 1];
  tirlint_take(symbols, TIRLINT_SYMBOLS * sizeof *symbols, inputs);
  for (int i = 0; i < TIRLINT_BUFFERS; i++) {
    tirlint_take(&headers[i], sizeof *headers, inputs);
    first[i] = tirlint_allocate(headers[i].bytes);
    buffers[i] = tirlint_place(headers[i].bytes);
    tirlint_take(first[i], headers[i].bytes, inputs);
    tirlint_copy(buffers[i], first[i], headers[i].bytes);
  }

  double best = tirlint_timed_call(buffers, symbols), spent = best;
  for (int i = 0; i < TIRLINT_BUFFERS; i++) {
    if (!headers[i].is_written) continue;
    void *result = tirlint_allocate(headers[i].bytes);
    tirlint_copy(result, buffers[i], headers[i].bytes);
    fwrite(result, 1, headers[i].bytes, outputs);
    free(result);
  }
  tirlint_require(!ferror(outputs) && fclose(outputs) == 0, "cannot write the outputs");

  // Each call starts from the same contents, or a kernel that accumulates would drift.
  for (int calls = 1; spent < atof(arguments[3]) && calls < 2000; calls++) {
    for (int i = 0; i < TIRLINT_BUFFERS; i++) {
      if (headers[i].is_written) tirlint_copy(buffers[i], first[i], headers[i].bytes);
    }
    double seconds = tirlint_timed_call(buffers, symbols);
    best = seconds < best ? seconds : best;
    spent += seconds;
  }
  printf("\nseconds %.9g\n", best);
  return 0;
}
