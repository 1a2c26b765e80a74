// Denoise an image in 8x8 tiles: transform each tile, drop its small coefficients, and transform it back.
// One thread holds a whole tile, so the kernel wants more than 64 registers.

// The Walsh-Hadamard transform of eight values, in place. It is its own inverse, up to a factor of 8.
__device__ __forceinline__ void transform(float *v, int stride) {
#pragma unroll
  for (int half = 1; half < 8; half *= 2) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i & half) continue;
      float a = v[i * stride], b = v[(i + half) * stride];
      v[i * stride] = a + b;
      v[(i + half) * stride] = a - b;
    }
  }
}

__device__ __forceinline__ void transform_tile(float *tile) {
#pragma unroll
  for (int row = 0; row < 8; ++row) transform(tile + 8 * row, 1);
#pragma unroll
  for (int column = 0; column < 8; ++column) transform(tile + column, 8);
}

// Pixel p of tile t is at p * tiles + t, so that a warp's accesses are contiguous.
__global__ void denoise(float *out, const float *in, int tiles, float threshold) {
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  if (t >= tiles) return;

  float tile[64];
#pragma unroll
  for (int p = 0; p < 64; ++p) tile[p] = in[(size_t)p * tiles + t];
  transform_tile(tile);
#pragma unroll
  for (int p = 1; p < 64; ++p) tile[p] = fabsf(tile[p]) < threshold ? 0.0f : tile[p];
  transform_tile(tile);
#pragma unroll
  for (int p = 0; p < 64; ++p) out[(size_t)p * tiles + t] = tile[p] / 64;
}
