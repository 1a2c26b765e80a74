import subprocess

import pytest

SOURCES = {
    "plain.cu": """
        extern "C" __global__ void __launch_bounds__(128, 2) scale(float* p) { p[threadIdx.x] *= p[0]; }
        namespace demo { __global__ void fill(int* p) { p[threadIdx.x] = 1; } }
    """,
    "caller.cu": """
        #ifndef BOUNDS
        #define BOUNDS
        #endif
        extern "C" __device__ float heavy(const float* p, int n);
        extern "C" __global__ void BOUNDS drive(float* p) { p[threadIdx.x] = heavy(p, 0); }
    """,
    "callee.cu": """
        extern "C" __device__ float heavy(const float* p, int n) {
            if (n == 0) return p[0];
            float a[64], sum = 0;
            for (int i = 0; i < 64; i++) a[i] = p[i * n + threadIdx.x];
            #pragma unroll 1
            for (int j = 0; j < n; j++) for (int i = 0; i < 64; i++) a[i] = a[i] * a[(i + 7) % 64] + p[j];
            for (int i = 0; i < 64; i++) sum += a[i];
            return sum;
        }
    """,
}
TWO_GPUS = "-gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=sm_90a"


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my sources")
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="session")
def built(sources, nvcc, tmp_path_factory):
    """A folder of what nvcc makes of the sources."""
    folder = tmp_path_factory.mktemp("built")
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    for arguments in (
        "-arch=sm_80 -cubin plain.cu -o plain.cubin",
        "-arch=sm_80 -ptx plain.cu -o module.ptx",
        "-arch=compute_80 -fatbin module.ptx -Xptxas -maxrregcount=32 -o ptx-only.fatbin",
        f"{TWO_GPUS} -fatbin module.ptx --compress-mode=none -o raw.fatbin",
        f"{TWO_GPUS} -fatbin module.ptx -Xfatbin -compress-all --compress-mode=speed -o lz4.fatbin",
        f"{TWO_GPUS} -c plain.cu -Xfatbin -compress-all -Xcompiler -fPIC -o plain-with-a-long-name.o",
        "-arch=sm_80 -dc caller.cu callee.cu -Xcompiler -fPIC",
        "-arch=sm_80 -rdc=true -shared -Xcompiler -fPIC caller.o callee.o -o librdc.so",
        "-lib plain-with-a-long-name.o caller.o -o libboth.a",
    ):
        subprocess.run([nvcc.path, *arguments.split()], cwd=folder, check=True, capture_output=True)
    return folder
