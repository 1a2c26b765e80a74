#include <cassert>
#include <cstdio>
#define KERNEL extern "C" __global__ void

KERNEL cosine(float *d) {
  float x = d[threadIdx.x];
  d[threadIdx.x] = cosf(x);  // math-routine
}

KERNEL tangent(float *d) {
  float x = d[threadIdx.x];
  d[threadIdx.x] = tanf(x);  // math-routine
}

KERNEL both_at_once(double *d) {
  double s, c;
  sincos(d[threadIdx.x], &s, &c);  // math-routine
  d[threadIdx.x] = s * c;
}

KERNEL float_power(float *d) {
  float x = d[threadIdx.x];
  d[threadIdx.x] = powf(x, 4.0f);  // math-routine
}

KERNEL square(double *d) {
  double x = d[threadIdx.x];
  d[threadIdx.x] = pow(x, 2);  // math-routine
}

KERNEL wrap_around(const float *in, float *out, size_t n) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  float first = in[i];
  size_t next = (i + 1) % n;  // math-routine
  out[i] = first + in[next];
}

KERNEL on_a_line_of_its_own(long long *d, long long width) {
  long long i = d[threadIdx.x];
  int parity = threadIdx.x % 2;
  long long row = i / width;  // math-routine
  d[threadIdx.x] = row + parity;
}

KERNEL rows_and_columns(const float *in, float *out, size_t rows, size_t columns) {
  size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= rows * columns) return;
  size_t row = i / columns;  // math-routine
  size_t column = i - row * columns;
  out[column * rows + row] = in[i];
}

KERNEL in_a_loop(unsigned long long *d, unsigned long long modulus, int n) {
  unsigned long long x = d[threadIdx.x];
  for (int i = 0; i < n; ++i) {
    x = x * x + 1;
    x %= modulus;  // math-routine
  }
  d[threadIdx.x] = x;
}

KERNEL float_remainder(float *d, float period) {
  float x = d[threadIdx.x];
  d[threadIdx.x] = fmodf(x, period);  // math-routine
}

KERNEL gamma_function(double *d) {
  double x = d[threadIdx.x];
  d[threadIdx.x] = lgamma(x);  // math-routine
}

KERNEL double_quotient(double *d) {
  double x = d[threadIdx.x], y = d[threadIdx.x + 64];
  d[threadIdx.x] = x / y;  // math-routine
}

KERNEL checked(const int *index, float *d, int n) {
  int i = index[threadIdx.x];
  assert(i < n);  // printf-or-assert
  d[i] = 0.0f;
}

__device__ __noinline__ void complain(int i) {
  printf("bad index %d\n", i);  // printf-or-assert
}

KERNEL prints_in_a_callee(const int *index) {
  if (index[threadIdx.x] < 0) complain(threadIdx.x);
}

__device__ int is_odd(int n);
__device__ __noinline__ int is_even(int n) {
  return n ? 3 * is_odd(n - 1) + is_odd(n / 2) : 1;  // unknown-stack
}
__device__ __noinline__ int is_odd(int n) {
  return n ? 5 * is_even(n - 1) + 1 : 0;  // unknown-stack
}

KERNEL mutual_recursion(int *d) { d[threadIdx.x] = is_even(d[threadIdx.x]); }

KERNEL sized_at_run_time(float *d, int n) {
  float *scratch = (float *)alloca(n * sizeof(float));  // unknown-stack
  for (int i = 0; i < n; ++i) scratch[i] = d[i];
  d[threadIdx.x] = scratch[threadIdx.x % n];
}

KERNEL clean_root(double *d) { d[threadIdx.x] *= sqrt(d[threadIdx.x]); }

KERNEL clean_constant_divisor(unsigned long long *d) { d[threadIdx.x] = d[threadIdx.x] / 1000 + d[0] % 7; }

KERNEL clean_narrow_division(int *d, int n) { d[threadIdx.x] = d[threadIdx.x] / n; }

KERNEL clean_float_division(float *d, float n) { d[threadIdx.x] = sqrtf(d[threadIdx.x]) / n; }

KERNEL clean_intrinsics(float *d) { d[threadIdx.x] = __sinf(d[threadIdx.x]) + __powf(d[0], 2.5f); }

KERNEL clean_saxpy(const float *x, float *y, float a, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] += a * x[i];
}
