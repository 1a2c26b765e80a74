__device__ void diffuse(float *cell, int steps) {
  float v[60];
#pragma unroll
  for (int i = 0; i < 60; ++i) v[i] = cell[i * 1024];
#pragma unroll 1
  for (int s = 0; s < steps; ++s) {
#pragma unroll
    for (int i = 0; i < 60; ++i) v[i] = 0.5f * (v[i] + v[(i + 1) % 60]);
  }
#pragma unroll
  for (int i = 0; i < 60; ++i) cell[i * 1024] = v[i];
}
