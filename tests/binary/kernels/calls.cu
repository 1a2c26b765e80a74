// One kernel for each way of calling, and of using the stack or shared memory.
#include <cassert>
#include <cstdio>

#define KERNEL extern "C" __global__ void

template <class T, int N>
__device__ __forceinline__ T mix(const T* p, int rounds) {
    T a[N];
#pragma unroll
    for (int i = 0; i < N; i++) a[i] = p[i * rounds + threadIdx.x];
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < N; i++) a[i] = a[i] * a[(i + 7) % N] + p[round];
    }
    T sum = 0;
#pragma unroll
    for (int i = 0; i < N; i++) sum += a[i];
    return sum;
}

extern "C" __device__ __noinline__ float heavy(const float* p, int n) { return mix<float, 40>(p, n) / p[3]; }

extern "C" __device__ __noinline__ int descend(const int* p, int i) {
    return i < 0 ? 0 : descend(p, p[i]) * descend(p, p[i + 1]) + 1;
}

extern "C" __device__ float twice(float x) { return x * 2; }
extern "C" __device__ float square(float x) { return x * x; }
__device__ float (*table[2])(float) = {twice, square};
extern __shared__ float dynamic[];

KERNEL empty() {}

KERNEL __launch_bounds__(256) by_pointer(float* p, int n) { p[0] = table[n](p[1]) + p[2]; }

KERNEL __maxnreg__(32) calls_heavy(float* p, int n) {
    __shared__ float tile[100];
    tile[threadIdx.x] = p[9];
    __syncthreads();
    p[0] = heavy(p, n) + tile[n];
}

KERNEL recurses(int* p) { p[0] = descend(p, p[1]); }

KERNEL prints(long long* p) {
    assert(p[3]);
    printf("%lld", p[0] / p[1]);
}

KERNEL only_dynamic(float* p, int n) {
    dynamic[threadIdx.x] = p[9];
    __syncthreads();
    p[0] = dynamic[n];
}

KERNEL __maxnreg__(40) spills(double* p, int n) { p[threadIdx.x] = mix<double, 24>(p, n); }

KERNEL local_array(int* p, int n) {
    int counts[16] = {};
    for (int i = 0; i < n; i++) counts[p[i]]++;
    p[0] = counts[n];
}
