#ifndef LIMIT
#define LIMIT __launch_bounds__(672, 2)
#endif

// Keeps 40 values through a loop, and so would like a few more registers than that.
extern "C" __global__ void LIMIT smooth(float *data, int steps) {
  float v[40];
#pragma unroll
  for (int i = 0; i < 40; ++i) v[i] = data[i * 1024 + threadIdx.x];
#pragma unroll 1
  for (int s = 0; s < steps; ++s) {
#pragma unroll
    for (int i = 0; i < 40; ++i) v[i] = 0.5f * (v[i] + v[(i + 1) % 40]);
  }
#pragma unroll
  for (int i = 0; i < 40; ++i) data[i * 1024 + threadIdx.x] = v[i];
}
