// From sm_100 on, ptxas keeps these arrays in registers.
#define KERNEL extern "C" __global__ void

KERNEL insertion_sort(int *data) {
  int a[12];
  for (int i = 0; i < 12; ++i) a[i] = data[i * 32 + threadIdx.x];
  for (int i = 1, j, x; i < 12; ++i) {
    for (x = a[i], j = i; j && a[j - 1] > x; --j) a[j] = a[j - 1]; a[j] = x;  // local-array
  }
  data[threadIdx.x] = a[6];
}

KERNEL one_of_two(float *out, int n) {
  float a[16], b[16];
  for (int i = 0; i < 16; ++i) a[i] = out[i], b[i] = out[i + 16];
  for (int s = 0; s < n; ++s) {
    float *chosen = out[s] > 0 ? a : b;
    chosen[3] += chosen[5];  // local-array
  }
  out[threadIdx.x] = a[3] + b[3];
}
