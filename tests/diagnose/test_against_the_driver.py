"""On a GPU: the registers and the resident blocks in a report are the driver's."""

import ctypes
import sys

import pytest

import regfit

pytestmark = pytest.mark.gpu

MAJOR, MINOR, MOST_SHARED = 75, 76, 97
STATIC_SHARED, REGISTERS, MOST_DYNAMIC_SHARED = 1, 4, 8
BLOCK_SIZES = (1, 33, 100, 1000, *range(32, 1025, 32))
DYNAMIC_SHARED = (0, 5_000, 30_000, 60_000)


class Driver:
    def __init__(self):
        self.library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.fetch(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", 0))

    def call(self, name, *arguments):
        status = getattr(self.library, name)(*arguments)
        assert status == 0, f"{name} gave {status}"

    def fetch(self, kind, name, *arguments):
        result = kind()
        self.call(name, ctypes.byref(result), *arguments)
        return result

    def number(self, name, *arguments):
        return self.fetch(ctypes.c_int, name, *arguments).value

    def function(self, module, name):
        """With all the dynamic shared memory opted into, as regfit assumes."""
        function = self.fetch(ctypes.c_void_p, "cuModuleGetFunction", module, name.encode())
        static = self.number("cuFuncGetAttribute", STATIC_SHARED, function)
        room = self.number("cuDeviceGetAttribute", MOST_SHARED, 0) - static
        self.call("cuFuncSetAttribute", function, MOST_DYNAMIC_SHARED, room)
        return function


def sweep(relax):
    """Kernels from about 12 to 250 registers, with and without static shared memory and caps."""
    tile = "__shared__ int tile[{}]; tile[threadIdx.x] = steps; __syncthreads(); steps = tile[steps];"
    variants = [(values, "", "") for values in (*range(2, 90, 7), 100, 115, 130, 160, 200, 240)]
    variants += [(values, "", tile.format(ints)) for values in (8, 50) for ints in (1025, 2700, 7000, 12000)]
    variants += [(20, f"__maxnreg__({cap})", "") for cap in (33, 41, 57)]
    texts = (relax(*variant).read_text().replace("relax", f"k{n}") for n, variant in enumerate(variants))
    return "".join(texts)


@pytest.mark.parametrize("linkage", [[], ["-rdc=true", "-dlink"]], ids=["whole-program", "linked"])
def test_registers_and_blocks_equal_the_drivers(relax, source, built, linkage):
    driver = Driver()
    arch = "sm_{}{}".format(*(driver.number("cuDeviceGetAttribute", part, 0) for part in (MAJOR, MINOR)))
    cubin, log = built("sweep.cubin", f"-arch={arch}", "-cubin", *linkage, source(sweep(relax), "sweep.cu"))
    assert cubin.exists(), log
    module = driver.fetch(ctypes.c_void_p, "cuModuleLoadData", cubin.read_bytes())
    ours, theirs = {}, {}
    for threads in BLOCK_SIZES:
        for dynamic in DYNAMIC_SHARED:
            for kernel in regfit.report(cubin, threads=threads, dynamic_smem=dynamic).kernels:
                function = driver.function(module, kernel.name)
                launch = function, threads, ctypes.c_size_t(dynamic)
                key = kernel.name, threads, dynamic
                ours[key] = kernel.registers, kernel.residency.blocks_per_sm
                theirs[key] = (
                    driver.number("cuFuncGetAttribute", REGISTERS, function),
                    driver.number("cuOccupancyMaxActiveBlocksPerMultiprocessor", *launch),
                )
    print(
        f"{arch}: {len(ours)} launches, {len({registers for registers, _ in ours.values()})} register counts"
    )
    assert [(key, ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]] == []
    assert {blocks for _, blocks in ours.values()} >= {0, 1, 2, 3, 4, 8}
