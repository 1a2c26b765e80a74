// A program for the pretend driver: `program MODE [FILE]`. Its code is the fatbin that is built in, or FILE.

#include <cuda.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>

extern "C" const char fatbin[];
asm(".section .rodata\n.balign 8\nfatbin: .incbin \"advance.fatbin\"\n.text");

int main(int count, char **arguments) {
    const std::string mode = arguments[1];
    std::fprintf(stderr, "process %d\n", getpid());
    cuInit(0);
    if (mode == "idle") return 0;

    std::ifstream file(count > 2 ? arguments[2] : "");
    const std::string image(std::istreambuf_iterator<char>(file), {});
    const struct { unsigned magic, version; const char *data; } wrapper{0x466243B1, 1, fatbin};
    CUmodule module;
    CUfunction advance;
    CUdeviceptr gain, values, table, unrelated;
    size_t size;
    cuModuleLoadData(&module, count > 2 ? (const void *)image.data() : &wrapper);
    cuModuleGetFunction(&advance, module, "advance");
    cuModuleGetGlobal(&gain, &size, module, "gain");
    *(float *)gain = 1.25f;

    // The values are two pointers away from the argument.
    struct { CUdeviceptr table; int count; } work{0, 1001};
    cuMemAlloc(&unrelated, 1 << 16);
    cuMemAlloc(&table, 16);
    if (mode == "managed") cuMemAllocManaged(&values, work.count * sizeof(float), 0);
    else cuMemAlloc(&values, work.count * sizeof(float));
    ((CUdeviceptr *)(work.table = table))[0] = values;
    ((CUdeviceptr *)table)[1] = 0;
    for (int i = 0; i < work.count; ++i) ((float *)values)[i] = i;
    if (mode == "input" && std::scanf("%f", (float *)values) != 1) return 4;

    void *parameters[] = {&work};
    const CUlaunchConfig config{4, 1, 1, 1024, 1, 1};
    for (int turn = 0; turn < 3 || mode == "forever"; ++turn) {
        if (cuLaunchKernelEx(&config, advance, parameters, nullptr)) return 3;
        usleep(1000);
    }
    unsigned sum = ((CUdeviceptr *)table)[1];
    for (int i = 0; i < work.count; ++i) sum = sum * 31 + ((unsigned *)values)[i];
    std::printf("checksum %08x\n", sum);
    if (mode == "crash") {
        std::fflush(stdout);
        usleep(400 * 1000);
        std::raise(SIGSEGV);
    }
}
