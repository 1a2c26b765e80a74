// Chemistry in the cells of a reactor: an ordinary CUDA program that knows nothing of regfit.
//
//     nvcc -arch=native -o reactor reactor.cu
//     regfit tune --save -- ./reactor
//     regfit nvcc -arch=native -o reactor reactor.cu

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#ifndef SPECIES
#define SPECIES 32
#endif

constexpr int CELLS = 1 << 21, THREADS = 256, STEPS = 20;

struct Reactor {
    double *amount[SPECIES];
    double *temperature;
    int cells;
};

__constant__ double rate[SPECIES], heat[SPECIES];

__global__ void react(Reactor reactor, double dt) {
    const int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= reactor.cells) return;
    const double temperature = reactor.temperature[cell];
    double amount[SPECIES], flow[SPECIES], released = 0;
#pragma unroll
    for (int s = 0; s < SPECIES; ++s) amount[s] = reactor.amount[s][cell];
#pragma unroll
    for (int s = 0; s < SPECIES; ++s) {
        flow[s] = rate[s] * temperature * amount[s] * amount[(5 * s + 3) % SPECIES];
        released = fma(heat[s], flow[s], released);
    }
    const double step = dt / (1 + released);
#pragma unroll
    for (int s = 0; s < SPECIES; ++s)
        reactor.amount[s][cell] = fma(step, __dsub_rn(flow[(s + 7) % SPECIES], flow[s]), amount[s]);
    reactor.temperature[cell] = fma(step, released, temperature);
}

__global__ void fill(double *values, int count, unsigned seed) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = 0.5 + ((i + seed) * 2654435761u >> 8) / double(1 << 24);
}

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    std::exit(1);
}

static double *new_field(unsigned seed) {
    double *field;
    check(cudaMalloc(&field, CELLS * sizeof(double)));
    fill<<<CELLS / THREADS, THREADS>>>(field, CELLS, seed);
    return field;
}

static uint64_t checksum(const double *field) {
    std::vector<uint64_t> bits(CELLS);
    check(cudaMemcpy(bits.data(), field, CELLS * sizeof(double), cudaMemcpyDeviceToHost));
    uint64_t sum = 0;
    for (uint64_t word : bits) sum = sum * 1099511628211u + word;
    return sum;
}

int main() {
    Reactor reactor{{}, new_field(1), CELLS};
    double rates[SPECIES], heats[SPECIES];
    for (int s = 0; s < SPECIES; ++s) {
        reactor.amount[s] = new_field(7919 * (s + 1));
        rates[s] = 1.0 / (s + 2);
        heats[s] = 0.01 * (s % 5 + 1);
    }
    check(cudaMemcpyToSymbol(rate, rates, sizeof rates));
    check(cudaMemcpyToSymbol(heat, heats, sizeof heats));

    cudaStream_t stream;
    cudaEvent_t start, stop;
    check(cudaStreamCreate(&stream));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));
    for (int step = 0; step <= STEPS; ++step) {
        if (step == 1) check(cudaEventRecord(start, stream));  // the first step is a warm-up
        react<<<CELLS / THREADS, THREADS, 0, stream>>>(reactor, 0.01);
    }
    check(cudaEventRecord(stop, stream));
    check(cudaEventSynchronize(stop));

    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, start, stop));
    std::fprintf(stderr, "%.4f ms a step\n", milliseconds / STEPS);
    std::printf("checksum %016llx\n", (unsigned long long)(checksum(reactor.temperature) ^ checksum(reactor.amount[0])));
}
