__device__ void diffuse(float *cell, int steps);

extern "C" __global__ void step(float *cells, int steps) {
  diffuse(cells + threadIdx.x, steps);
}
