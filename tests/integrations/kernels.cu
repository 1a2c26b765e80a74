// `centre` holds all its terms until their mean is known, so in 32 registers it spills unless it is rewritten.
extern "C" __global__ void centre(float* terms) {
  float* mine = terms + blockIdx.x * blockDim.x + threadIdx.x;
  float held[36], sum = 0;
#pragma unroll
  for (int i = 0; i < 36; ++i) sum += held[i] = mine[i * 4096];
#pragma unroll
  for (int i = 0; i < 36; ++i) mine[i * 4096] = fmaf(sum, -1.0f / 36, held[i]);
}

// Its code depends on ptxas's register usage level.
extern "C" __global__ void bystander(const float* __restrict__ x, float* y, int n) {
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += 32) sum += x[i] * x[i + n] / (1 + x[i + 2 * n]);
  y[threadIdx.x] = sum;
}
