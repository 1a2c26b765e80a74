// Chemistry in the cells of a reactor: an ordinary CUDA program that knows nothing of regfit.
//
//     nvcc -arch=sm_90 -o reactor reactor.cu
//     regfit tune --save -- ./reactor
//     regfit nvcc -arch=sm_90 -o reactor reactor.cu

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int SPECIES = 56, CELLS = 1 << 19, THREADS = 256, SUBSTEPS = 96, STEPS = 20;

struct Reactor {
    float *amount, *exposure;  // for each species and cell
    float *feed;               // for each substep and cell
    int cells, substeps;
};

__constant__ float survival[SPECIES], yield[SPECIES];

// A chain of species, each of which decays into the next.
__global__ void react(Reactor reactor) {
    const int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= reactor.cells) return;
    float amount[SPECIES], exposure[SPECIES] = {};
#pragma unroll
    for (int s = 0; s < SPECIES; ++s) amount[s] = reactor.amount[s * reactor.cells + cell];
    for (int t = 0; t < reactor.substeps; ++t) {
        float inflow = reactor.feed[t * reactor.cells + cell];
#pragma unroll
        for (int s = 0; s < SPECIES; ++s) {
            const float before = amount[s];
            amount[s] = fmaf(survival[s], before, yield[s] * inflow);
            exposure[s] = fmaf(before, before, exposure[s]);
            inflow = before;
        }
    }
#pragma unroll
    for (int s = 0; s < SPECIES; ++s) {
        reactor.amount[s * reactor.cells + cell] = amount[s];
        reactor.exposure[s * reactor.cells + cell] += exposure[s];
    }
}

__global__ void fill(float *values, int count, unsigned seed) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = 0.5f + ((i + seed) * 2654435761u >> 8) / float(1 << 24);
}

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    std::exit(1);
}

static float *new_field(int layers, unsigned seed) {
    float *field;
    check(cudaMalloc(&field, layers * CELLS * sizeof(float)));
    fill<<<layers * CELLS / THREADS, THREADS>>>(field, layers * CELLS, seed);
    return field;
}

static uint64_t checksum(const float *field) {
    std::vector<uint32_t> bits(SPECIES * CELLS);
    check(cudaMemcpy(bits.data(), field, bits.size() * sizeof(float), cudaMemcpyDeviceToHost));
    uint64_t sum = 0;
    for (uint32_t word : bits) sum = sum * 1099511628211u + word;
    return sum;
}

int main() {
    const Reactor reactor{new_field(SPECIES, 1), new_field(SPECIES, 2), new_field(SUBSTEPS, 3), CELLS, SUBSTEPS};
    float survivals[SPECIES], yields[SPECIES];
    for (int s = 0; s < SPECIES; ++s) {
        survivals[s] = 1 - 1.0f / (s + 2);
        yields[s] = 1.0f / (s + 2);
    }
    check(cudaMemcpyToSymbol(survival, survivals, sizeof survivals));
    check(cudaMemcpyToSymbol(yield, yields, sizeof yields));

    cudaStream_t stream;
    cudaEvent_t start, stop;
    check(cudaStreamCreate(&stream));
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&stop));
    for (int step = 0; step <= STEPS; ++step) {
        if (step == 1) check(cudaEventRecord(start, stream));  // the first step is a warm-up
        react<<<CELLS / THREADS, THREADS, 0, stream>>>(reactor);
    }
    check(cudaEventRecord(stop, stream));
    check(cudaEventSynchronize(stop));

    float milliseconds;
    check(cudaEventElapsedTime(&milliseconds, start, stop));
    std::fprintf(stderr, "%.4f ms a step\n", milliseconds / STEPS);
    std::printf("checksum %016llx\n", (unsigned long long)checksum(reactor.exposure));
}
