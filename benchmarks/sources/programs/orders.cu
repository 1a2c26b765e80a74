// The order of a multiplier modulo each of many numbers, up to a limit. Every thread has a modulus of its own.

#include "program.h"

__global__ void orders(const uint32_t *moduli, uint32_t *found, int count, uint32_t limit) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const uint64_t modulus = moduli[index] | 1 << 29;
    uint64_t power = 1;
    uint32_t steps = 0;
    do power = power * 0x9e3779b1 % modulus;
    while (++steps < limit && power != 1);
    found[index] = steps + power;
}

int main(int count, char **) {
    const int size = count > 1 ? 3001 : 1 << 20;
    uint32_t *moduli = random_array<uint32_t>(size, 1 << 29), *found = random_array<uint32_t>(size, 1);
    for (int round = 0; round < 20; ++round) orders<<<(size + 255) / 256, 256>>>(moduli, found, size, 100 + round);
    print_checksum(found, size);
}
