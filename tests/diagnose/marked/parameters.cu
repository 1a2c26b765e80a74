#define KERNEL extern "C" __global__ void

struct Small { float weight[6]; };
struct Mixed { double *out; char tag[3]; int size[9]; };
struct Filter {
  float tap[40];
  __device__ __noinline__ float at(int i) const { return tap[i]; }
  __device__ __noinline__ float exchange(int i) { return tap[i] = tap[i + 1] + tap[0]; }
};

__device__ __noinline__ float pick(const Small *s, int i) { return s->weight[i]; }
__device__ __noinline__ int extent(const Mixed &m, int i) { return m.size[i] + m.tag[1]; }

KERNEL by_pointer(Small s, float *out) {  // param-copy
  out[threadIdx.x] = pick(&s, threadIdx.x);
}

KERNEL by_reference(int n, Mixed m) {  // param-copy
  m.out[threadIdx.x] = extent(m, n);
}

KERNEL by_method(Filter f, float *out) {  // param-copy
  out[threadIdx.x] = f.exchange(threadIdx.x);
}

KERNEL modified(Filter f, const int *index, float *out) {  // param-copy
#pragma unroll 1
  for (int i = 0; i < index[0]; ++i) f.tap[index[i]] += 1.0f;
  out[threadIdx.x] = f.tap[threadIdx.x];
}

__device__ __noinline__ double nth(const int *sizes, int i) { return sizes[i]; }

KERNEL by_member(Mixed m) {  // param-copy
  m.out[threadIdx.x] = nth(m.size, threadIdx.x);
}

__device__ __noinline__ float copied(Filter f, int i) {
  return f.tap[i] + f.tap[i / 2];  // param-copy
}

KERNEL passed_on_by_value(Filter f, float *out) { out[threadIdx.x] = copied(f, threadIdx.x); }

KERNEL clean_grid_constant(const __grid_constant__ Filter f, float *out) {
  out[threadIdx.x] = f.at(threadIdx.x);
}

KERNEL clean_read_in_place(Filter f, float *out) {
  out[threadIdx.x] = f.tap[threadIdx.x];
}
