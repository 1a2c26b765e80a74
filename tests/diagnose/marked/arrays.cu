#include <cstdio>
#define KERNEL extern "C" __global__ void

KERNEL table_lookup(const int *index, float *out, float k, int n) {
  float table[40], sum = 0.0f;
#pragma unroll
  for (int i = 0; i < 40; ++i) table[i] = k * out[i];
  for (int i = 0; i < n; ++i) {
    int slot = index[i];
    sum += table[slot];  // local-array
  }
  out[threadIdx.x] = sum;
}

// The PTX has this array in local memory, but ptxas turns the one lookup into selects.
KERNEL clean_single_lookup(float *out) {
  float row[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) row[i] = out[i * 64];
  out[threadIdx.x] = row[threadIdx.x & 7];
}

KERNEL by_parameter(double *out, int k) {
  double cell[4][4];
#pragma unroll
  for (int i = 0; i < 16; ++i) cell[i / 4][i % 4] = out[i * 64 + threadIdx.x];
  out[threadIdx.x] = cell[k][2];  // local-array
}

KERNEL rolled_loop(float *out, int n) {
  float window[12];
#pragma unroll
  for (int i = 0; i < 12; ++i) window[i] = out[i * 64 + threadIdx.x];
  float sum = 0.0f;
#pragma unroll 1
  for (int i = 0; i < n; ++i)
    sum = sum * sum + window[i];  // local-array
  out[threadIdx.x] = sum;
}

KERNEL traversal(const int2 *children, int *out) {
  int stack[32], depth = 0, node = threadIdx.x, visited = 0;
  while (node >= 0) {
    int2 pair = children[node];
    if (pair.y >= 0) stack[depth++] = pair.y;  // local-array
    node = pair.x;
    if (node < 0 && depth) node = stack[--depth];  // local-array
    ++visited;
  }
  out[threadIdx.x] = visited;
}

__device__ __forceinline__ void count(int (&bins)[16], int key) {
  bins[key & 15] += 1;  // local-array
}

KERNEL in_a_helper(const int *keys, int *out) {
  int bins[16] = {};
#pragma unroll 1
  for (int i = 0; i < keys[0]; ++i) count(bins, keys[i * 64 + threadIdx.x]);
#pragma unroll
  for (int b = 0; b < 16; ++b) out[b * 64 + threadIdx.x] = bins[b];
}

__device__ __noinline__ void fill(float *to, float x) {
#pragma unroll
  for (int i = 0; i < 6; ++i) to[i] = x + i;
}

KERNEL address_escapes(float *out) {
  float part[6];
  fill(part, out[threadIdx.x]);  // local-array
  out[threadIdx.x] = part[0] * part[5];
}

struct Particle { float mass; float position[15]; };

KERNEL member_array(const Particle *in, const int *axis, float *out) {
  Particle p = in[threadIdx.x];
  for (int i = 0; i < axis[0]; ++i)
    p.position[axis[i]] *= 2.0f;  // local-array
  out[threadIdx.x] = p.mass * p.position[0] + p.position[14];
}

KERNEL beside_sine_and_printf(const int *index, float *out) {
  float table[24];
#pragma unroll
  for (int i = 0; i < 24; ++i) table[i] = out[i];
  float x = table[index[threadIdx.x]];  // local-array
  x = sinf(x);  // math-routine
  if (x > 2.0f) printf("%d\n", threadIdx.x);  // printf-or-assert
  out[threadIdx.x] = x;
}

KERNEL clean_unrolled(float *out) {
  float v[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) v[i] = out[i * 64 + threadIdx.x];
#pragma unroll
  for (int i = 0; i < 8; ++i) out[i * 64 + threadIdx.x] = v[7 - i];
}

KERNEL clean_shared(const int *index, float *out) {
  __shared__ float tile[64];
  tile[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[index[threadIdx.x]];
}
