// Loops in which the host is the bottleneck, so that all of a tracer's cost shows. turns.py runs them.
// nvcc -O2 -g -arch=native loops.cu -o loops; ./loops NAME ROUNDS
// With no arguments it reads such pairs from its input.
#include <cuda_runtime.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

constexpr int CELLS = 1 << 14, BLOCK = 256, GRID = CELLS / BLOCK;
static double *u, *v, *w, *total;
static cudaStream_t streams[2];

__global__ void nothing() {}

__global__ void relax(const double *from, double *to, double *change) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  to[i] = (from[(i + 1) % CELLS] + from[(i + CELLS - 1) % CELLS]) / 2;
  if (threadIdx.x == 0) atomicAdd(change, fabs(to[i] - from[i]));
}

template <int Side> __global__ void reflect(double *field) {
  field[Side * BLOCK + threadIdx.x] = field[CELLS - 1 - Side * BLOCK - threadIdx.x];
}

template <int Stage> __global__ void scale(double *field, double factor) {
  field[blockIdx.x * BLOCK + threadIdx.x] *= factor;
}

static void require(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(status));
  exit(3);
}

__noinline__ static void check_kernel() {
  require(cudaDeviceSynchronize());
  require(cudaGetLastError());
}

__noinline__ static void update_halo(double *field) {
  reflect<0><<<1, BLOCK>>>(field);
  check_kernel();
  reflect<1><<<1, BLOCK>>>(field);
  check_kernel();
  reflect<2><<<1, BLOCK>>>(field);
  check_kernel();
  reflect<3><<<1, BLOCK>>>(field);
  check_kernel();
}

__noinline__ static double sweep(const double *from, double *to) {
  double change;
  relax<<<GRID, BLOCK>>>(from, to, total);
  require(cudaMemcpy(&change, total, sizeof change, cudaMemcpyDeviceToHost));
  check_kernel();
  return change;
}

// Waits after each kernel, in a helper that all of them call, and reads two sums a round.
static void checked(long rounds) {
  for (long round = 0; round < rounds; round++) {
    sweep(u, v);
    sweep(v, u);
    scale<0><<<GRID, BLOCK>>>(w, 1);
    check_kernel();
    update_halo(u);
    update_halo(w);
  }
}

// Reads the residual after each sweep.
static void jacobi(long rounds) {
  cudaStream_t stream = streams[0];
  double change;
  for (long round = 0; round < rounds; round++) {
    require(cudaMemsetAsync(total, 0, sizeof change, stream));
    relax<<<GRID, BLOCK, 0, stream>>>(round % 2 ? v : u, round % 2 ? u : v, total);
    require(cudaMemcpyAsync(&change, total, sizeof change, cudaMemcpyDeviceToHost, stream));
    require(cudaStreamSynchronize(stream));
  }
}

// One empty kernel.
static void storm(long rounds) {
  for (long round = 0; round < rounds; round++) nothing<<<1, 1, 0, streams[0]>>>();
}

// Six kernels with arguments, in two streams.
static void stages(long rounds) {
  for (long round = 0; round < rounds; round++) {
    scale<0><<<GRID, BLOCK, 0, streams[0]>>>(u, 1);
    scale<1><<<GRID, BLOCK, 0, streams[1]>>>(v, 1);
    scale<2><<<GRID, BLOCK, 0, streams[0]>>>(u, 1);
    scale<3><<<GRID, BLOCK, 0, streams[1]>>>(v, 1);
    reflect<0><<<1, BLOCK, 0, streams[0]>>>(u);
    reflect<1><<<1, BLOCK, 0, streams[1]>>>(v);
  }
}

static void measure(const char *name, long rounds) {
  static const std::map<std::string, void (*)(long)> loops = {
      {"checked", checked}, {"jacobi", jacobi}, {"storm", storm}, {"stages", stages}};
  auto start = std::chrono::steady_clock::now();
  loops.at(name)(rounds);
  require(cudaDeviceSynchronize());
  std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  printf("work_ms %.3f steps %ld\n", took.count(), rounds);
  fflush(stdout);
}

int main(int count, char **words) {
  for (double **field : {&u, &v, &w, &total}) {
    require(cudaMalloc(field, CELLS * sizeof(double)));
    require(cudaMemset(*field, 0, CELLS * sizeof(double)));
  }
  for (cudaStream_t &stream : streams) require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  require(cudaDeviceSynchronize());
  if (count == 3) {
    measure(words[1], atol(words[2]));
    return 0;
  }
  printf("ready %d\n", getpid());
  fflush(stdout);
  char name[32];
  for (long rounds; scanf("%31s %ld", name, &rounds) == 2;) measure(name, rounds);
}
