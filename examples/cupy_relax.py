"""Fit a CUDA kernel for the GPU at hand, and launch it with CuPy."""

from pathlib import Path
from tempfile import TemporaryDirectory

import cupy

import regfit

SOURCE = Path(__file__).parent / "cmake" / "relax.cu"
CELLS, NODES, THREADS = 100_000, 36, 256


def run(built, before):
    with TemporaryDirectory() as folder:
        built.write(Path(folder, "relax.cubin"))
        module = cupy.RawModule(path=str(Path(folder, "relax.cubin")))
        kernel = module.get_function(built.kernels[0].name)
    after = cupy.empty_like(before)
    kernel((-(-CELLS // THREADS),), (THREADS,), (before, after, cupy.int32(CELLS)))
    print(f"{kernel.num_regs} registers, {kernel.local_size_bytes} local bytes")
    return after


def main():
    arch = cupy.cuda.Device().compute_capability
    roomy = regfit.build(SOURCE, arch=arch, registers=255)
    tight = regfit.build(SOURCE, arch=arch, threads=THREADS, blocks=3, strict=True)
    before = cupy.random.random(NODES * CELLS)
    cupy.testing.assert_array_equal(run(roomy, before), run(tight, before))
    print("The results are the same.")


if __name__ == "__main__":
    main()
