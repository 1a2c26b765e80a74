// Runs the kernel, and prints what it uses and a checksum of every bit that it wrote.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "relax.cuh"

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

static std::uint64_t checksum(const std::vector<double>& values) {
  std::uint64_t hash = 0;
  for (double value : values) {
    std::uint64_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    hash = (hash ^ bits) * 0x100000001b3;
  }
  return hash;
}

int main() {
  constexpr int kCells = 100003, kSteps = 4;
  std::vector<double> field(kCells * kNodes);
  for (std::size_t i = 0; i < field.size(); ++i) field[i] = (i * 7919 % 1009) / 1009.0;

  const std::size_t bytes = field.size() * sizeof(double);
  double *before, *after;
  check(cudaMalloc(&before, bytes));
  check(cudaMalloc(&after, bytes));
  check(cudaMemcpy(before, field.data(), bytes, cudaMemcpyHostToDevice));
  for (int step = 0; step < kSteps; ++step) {
    relax<<<(kCells + kThreads - 1) / kThreads, kThreads>>>(before, after, kCells);
    check(cudaGetLastError());
    std::swap(before, after);
  }
  check(cudaMemcpy(field.data(), before, bytes, cudaMemcpyDeviceToHost));

  cudaFuncAttributes kernel;
  int blocks;
  check(cudaFuncGetAttributes(&kernel, relax));
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, relax, kThreads, 0));
  std::printf("%d registers, %zu local bytes, %d blocks per SM\n", kernel.numRegs, kernel.localSizeBytes, blocks);
  std::printf("checksum %016llx\n", static_cast<unsigned long long>(checksum(field)));
}
