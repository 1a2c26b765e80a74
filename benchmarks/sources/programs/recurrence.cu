// A linear recurrence along each row of three matrices, a thread to a row, so that the loads live on the L1 cache.

#include "program.h"

__global__ void recurrence(const float *decay, const float *gain, const float *input, float *state, int rows, int width) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float value = 0;
    for (int at = row * width; at < (row + 1) * width; ++at) state[at] = value = decay[at] * value + gain[at] * input[at];
}

int main(int count, char **) {
    const int rows = count > 1 ? 777 : 1 << 16, width = count > 1 ? 50 : 256, size = rows * width;
    float *decay = random_array(size, 1.0f), *gain = random_array(size + 1, 2.0f);
    float *input = random_array(size + 2, 1.0f), *state = random_array(size, 0.0f);
    for (int round = 0; round < 20; ++round)
        recurrence<<<(rows + 127) / 128, 128>>>(decay, gain, input, state, rows, width);
    print_checksum(state, size);
}
