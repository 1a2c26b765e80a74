// The pretend driver does not run this code. It has to be real, though, to be found, rewritten and proved.

struct Work {
    float **values;
    int count;
};

__constant__ float gain;

extern "C" __global__ void advance(Work work) {
    float *values = *work.values, kept[48], sum = 0;
#pragma unroll
    for (int k = 0; k < 48; ++k) sum += kept[k] = __ldcg(values + threadIdx.x + 1024 * k);
#pragma unroll
    for (int k = 0; k < 48; ++k) values[threadIdx.x + 1024 * k] = fmaf(kept[k], gain, sum);
}
