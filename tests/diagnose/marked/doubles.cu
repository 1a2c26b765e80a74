#include <cstdio>
#include <cuda_fp16.h>
#define KERNEL extern "C" __global__ void

KERNEL scaled(float *data) {
  float x = data[threadIdx.x];
  float y = x * x;
  data[threadIdx.x] = y * 0.1;  // double-in-float
}

KERNEL compared(float *data) {
  float x = data[threadIdx.x];
  if (x > 0.1)  // double-in-float
    data[threadIdx.x] = 0.0f;
}

KERNEL with_pi(float *data) {
  float r = data[threadIdx.x];
  data[threadIdx.x] = M_PI * r * r;  // double-in-float
}

KERNEL in_a_loop(const float *in, float *out, int n) {
  float sum = 0.0f;
  for (int i = 0; i < n; ++i)
    sum += 0.3 * in[i];  // double-in-float
  out[threadIdx.x] = sum;
}

KERNEL from_an_index(float *out) {
  out[threadIdx.x] = threadIdx.x * 0.01;  // double-in-float
}

KERNEL reciprocal(float *data) {
  float x = data[threadIdx.x];
  data[threadIdx.x] = 1.0 / (1.0 + x * x);  // double-in-float
}

KERNEL double_parameter(float *data, double step) {
  data[threadIdx.x] += step * data[threadIdx.x + 1];  // double-in-float
}

KERNEL through_a_header(float *data) {
  float x = data[threadIdx.x];
  data[threadIdx.x] = pow(x, 2.5);  // double-in-float math-routine
}

KERNEL halves(__half *data) {
  data[threadIdx.x] = __float2half(__half2float(data[threadIdx.x]) * 0.7);  // double-in-float
}

KERNEL beside_real_doubles(float *data, double *total) {
  float x = data[threadIdx.x];
  total[threadIdx.x] *= 0.9;
  data[threadIdx.x] = x * 1.1;  // double-in-float
}

KERNEL clean_double_data(double *data) {
  double x = data[threadIdx.x];
  data[threadIdx.x] = 0.3 * x + exp(x) + log(x) + cbrt(x) + tanh(x) + erf(x) + asinh(x);
}

KERNEL clean_double_accumulator(const float *in, float *out, int n) {
  double sum = 0.0;
  for (int i = 0; i < n; ++i) sum += (double)in[i] * in[i] * 0.3;
  out[threadIdx.x] = sum;
}

KERNEL clean_widened_output(const float *in, double *out) { out[threadIdx.x] = 0.1 * in[threadIdx.x]; }

KERNEL clean_narrowed_input(const double *in, float *out) { out[threadIdx.x] = 0.1 * in[threadIdx.x]; }

KERNEL clean_exact_literal(float *data) { data[threadIdx.x] = data[threadIdx.x] * 0.5; }

KERNEL clean_float_library(float *data) {
  float x = data[threadIdx.x];
  data[threadIdx.x] = expf(x) + logf(x) + tanhf(x) + erff(x) + atan2f(x, 2.0f) + sinpif(x) + cbrtf(x);
}

KERNEL printed(float *data) {
  printf("%f\n", data[threadIdx.x]);  // printf-or-assert
}
