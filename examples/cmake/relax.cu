// Smooth every cell's nodes along both axes. One thread holds a whole cell, which takes many registers.
#include "relax.cuh"

// Every product is in an explicit fma, so that any build gives the same bits.
__device__ __forceinline__ void smooth(double (&u)[kNodes], int first, int stride) {
  double line[kOrder];
#pragma unroll
  for (int i = 0; i < kOrder; ++i) line[i] = u[first + i * stride];
#pragma unroll
  for (int i = 0; i < kOrder; ++i) {
    double sum = line[i];
#pragma unroll
    for (int j = 0; j < kOrder; ++j) {
      if (j != i) sum = fma(line[j] - line[i], 0.125 / ((i - j) * (i - j)), sum);
    }
    u[first + i * stride] = sum;
  }
}

__global__ void relax(const double* __restrict__ before, double* __restrict__ after, int cells) {
  const int cell = blockIdx.x * blockDim.x + threadIdx.x;
  if (cell >= cells) return;
  double u[kNodes];
#pragma unroll
  for (int n = 0; n < kNodes; ++n) u[n] = before[n * cells + cell];
#pragma unroll
  for (int row = 0; row < kOrder; ++row) smooth(u, row * kOrder, 1);
#pragma unroll
  for (int column = 0; column < kOrder; ++column) smooth(u, column, kOrder);
#pragma unroll
  for (int n = 0; n < kNodes; ++n) after[n * cells + cell] = u[n];
}
