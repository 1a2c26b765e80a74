// Each kernel changes in one way under -DNEW.
#include <cstdio>
#ifndef NEW
#define UNROLL 1
#define RESTRICT
#define TILE 4
#define LOAD(p) (*(p))
#else
#define UNROLL 16
#define RESTRICT __restrict__
#define TILE 8
#define LOAD(p) __ldg(p)
#endif
constexpr int kUnroll = UNROLL;

__global__ void partial(const double2 *a, const double2 *b, double *out, int n) {
  double s = 0;
#pragma unroll kUnroll
  for (int i = 0; i < n; ++i) {
    double2 x = a[i * 256 + threadIdx.x], y = b[i * 256 + threadIdx.x];
    s += x.x * y.y + x.y * y.x;
  }
  out[threadIdx.x] = s;
}

__global__ void copy(const float4 *RESTRICT a, float4 *RESTRICT b) {
#pragma unroll
  for (int i = 0; i < 16; ++i)
    b[i * 256 + threadIdx.x] = a[i * 256 + threadIdx.x];
}

__global__ void tile(const float *a, const float *b, float *c, int n) {
  float acc[TILE][TILE] = {};
#pragma unroll 1
  for (int k = 0; k < n; ++k)
#pragma unroll
    for (int i = 0; i < TILE; ++i)
#pragma unroll
      for (int j = 0; j < TILE; ++j)
        acc[i][j] += a[k * 64 + i + threadIdx.x] * b[k * 64 + j + threadIdx.y];
#pragma unroll
  for (int i = 0; i < TILE * TILE; ++i) c[i * 256 + threadIdx.x] = acc[i / TILE][i % TILE];
}

__global__ void ldg(const float *w, float *d, int n) {
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    float y = 0, x = d[i];
#pragma unroll
    for (int k = 0; k < 48; ++k) y = y * x + LOAD(w + k * 128 + threadIdx.x);
    d[i] = y;
  }
}

__global__ void guard(const float4 *a, const float4 *b, float *out, int n, int rows) {
  float sum = 0;
  for (int r = 0; r < rows; ++r) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      int j = (r * 16 + i) * 256 + threadIdx.x;
#ifndef NEW
      if (j >= n) __trap();
#endif
      float4 x = a[j], y = b[j];
      sum += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
    }
  }
  out[threadIdx.x] = sum;
}

__global__ void talk(float *x, long n, long *q) {
#ifdef NEW
  if (x[0] < 0) printf("%f\n", x[1]);
  q[0] = q[1] / n;
#endif
  x[2] = 1;
}

__global__ void staged(float *x) {
  __shared__ float s[TILE * TILE * TILE * 20];
  s[threadIdx.x] = x[0];
  __syncthreads();
  x[1] = s[(int)x[2]];
}
