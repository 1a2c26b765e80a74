// Instructions whose operands cover more registers than they name.
#include <mma.h>

#define KERNEL extern "C" __global__ void
#define T threadIdx.x
using namespace nvcuda::wmma;

KERNEL textures(cudaTextureObject_t t, float4* p, float* q) {
    float4 c = p[T];
    float2 r = tex2DLod<float2>(t, c.z, c.w, c.x);
    q[T] = tex1Dfetch<float>(t, T) + r.x * r.y;
    q[T + 100] = tex3D<float>(t, c.x, c.y, c.z) + tex2DLayered<float>(t, c.w, c.z, T);
    q[T + 200] = tex2DGrad<float>(t, c.x, c.y, make_float2(c.z, c.w), r);
}

KERNEL surfaces(cudaSurfaceObject_t s, int* q) {
    float4 v = surf2Dread<float4>(s, q[T] * 16, q[T + 1]);
    surf3Dwrite(make_float2(v.x, v.w), s, T * 8, q[T + 3], q[T + 2]);
    surf2DLayeredwrite(v, s, T * 16, q[T + 5], q[T + 7]);
}

KERNEL atomics(unsigned long long* p, double* d, int* q) {
    __shared__ unsigned long long shared[64];
    q[T] = atomicCAS(q + T + 1, T, q[T + 9]);
    p[T] = atomicCAS(p + T + 1, p[T + 3], p[T + 4]);
    atomicAdd(d + T, d[T + 9]);
    p[T + 2] = atomicAdd(shared + T, p[T + 30]) + __match_any_sync(~0u, p[T + 31]);
}

KERNEL conversions(double* d, float* f, long long* l, int* i) {
    d[T] = f[T];
    f[T + 1] = d[T + 1];
    l[T] = d[T + 2];
    d[T + 3] = l[T + 1];
    i[T] = floor(d[T + 4]) * d[T + 5];
    d[T + 6] = i[T + 1];
    l[T + 2] = f[T + 2];
    f[T + 3] = l[T + 3];
    i[T + 5] = __mulhi(i[T + 6], i[T + 7]) + i[T + 9];
    l[T + 4] = min(l[T + 5], l[T + 6]) * l[T + 7] + (l[T + 8] << i[T]) + clock64();
}

template <class Input, class Sum, int M, int N, int K, class Stored>
__device__ void multiply(const Stored* a, Sum* c) {
    fragment<matrix_a, M, N, K, Input, row_major> x;
    fragment<matrix_b, M, N, K, Input, col_major> y;
    fragment<accumulator, M, N, K, Sum> z;
    load_matrix_sync(x, a, 128);
    load_matrix_sync(y, a + 2048, 128);
    load_matrix_sync(z, c, 64, mem_row_major);
    mma_sync(z, x, y, z);
    store_matrix_sync(c, z, 64, mem_row_major);
}

KERNEL matrices(char* a, char* c) {
    __shared__ __half tile[4096];
    tile[T] = a[T];
    __syncthreads();
    multiply<__half, float, 16, 16, 16>(tile, (float*)c);
    multiply<__half, __half, 16, 16, 16>((__half*)a, (__half*)c);
    multiply<signed char, int, 16, 16, 16>((signed char*)a, (int*)c);
#if __CUDA_ARCH__ >= 800
    multiply<precision::tf32, float, 16, 16, 8>((float*)a, (float*)c);
    multiply<double, double, 8, 8, 4>((double*)a, (double*)c);
#endif
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
KERNEL warpgroup(float4* p, unsigned long long a, unsigned long long b) {
    float4 d = p[T];
    asm volatile(
        "wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
        "wgmma.commit_group.sync.aligned;"
        "wgmma.wait_group.sync.aligned 0;"
        : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
        : "l"(a), "l"(b));
    p[T] = d;
}
#endif
