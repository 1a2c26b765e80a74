import itertools
import random
import subprocess
import sys

import numpy as np
import pytest

import regfit
from examples.bignum import multiply
from regfit.toolchain import assemble

THREADS = 128
# Each is well below what the kernel takes as generated.
TIGHT_BUDGETS = {128: 24, 256: 32, 384: 24, 512: 32, 1024: 32, 2048: 32, 3072: 32, 4096: 32}


def command(*arguments):
    return subprocess.run([sys.executable, multiply.__file__, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize(("bits", "most"), [(128, 40), (384, 40), (256, 64), (4096, 64)])
def test_the_registers_do_not_grow_with_the_width(ptxas, arch, bits, most):
    usage = assemble(ptxas, multiply.generate(bits), arch).kernels["multiply"]
    assert usage.registers <= most
    assert (usage.stack_bytes, usage.spill_store_bytes) == (0, 0)


def test_the_command_prints_the_kernel():
    assert command("1024", "--digit", "512").stdout == multiply.generate(1024, 512)


@pytest.mark.parametrize("line", ["0", "-128", "100", "384 --digit 256", "256 --digit 64", "256 --digit 0"])
def test_a_width_that_cannot_be_is_refused(line):
    done = command(*line.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert f"not {line.split()[-1]}" in done.stderr


def factors(bits):
    ones, half, rng = 2**bits - 1, 2 ** (bits // 2), random.Random(bits)
    edges = [0, 1, 2, 2**32 - 1, 2**32, half - 1, half + 1, 2 ** (bits - 1), ones // 3, ones - 1, ones]
    pairs = list(itertools.product(edges, repeat=2))
    for _ in range(100):
        pairs.append((rng.getrandbits(bits), rng.getrandbits(bits)))
        # Products just below and just above a power of two: the last carry ripples through a run of ones.
        a, power = rng.getrandbits(bits) | 2 ** (bits - 1), 2 ** (2 * bits - 2)
        pairs += [(a, power // a), (a, power // a + 1)]
    return pairs


def check_products(cubin, bits):
    cupy = pytest.importorskip("cupy")
    pairs, size = factors(bits), bits // 8
    a, b = (
        cupy.asarray(np.frombuffer(b"".join(number.to_bytes(size, "little") for number in numbers), np.uint8))
        for numbers in zip(*pairs, strict=True)
    )
    blocks = len(pairs) // THREADS + 1
    products = cupy.full((blocks * THREADS, 2 * size), 0xA5, np.uint8)
    module = cupy.cuda.Module()
    module.load(cubin)
    module.get_function("multiply")((blocks,), (THREADS,), (products, a, b, np.uint32(len(pairs))))
    written, beyond = np.split(products.get(), [len(pairs)])
    for (x, y), product in zip(pairs, written, strict=True):
        assert int.from_bytes(product.tobytes(), "little") == x * y, f"{x:#x} * {y:#x}"
    assert (beyond == 0xA5).all()


@pytest.fixture
def arch():
    return f"sm_{pytest.importorskip('cupy').cuda.Device().compute_capability}"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("bits", "digit"), [*itertools.product(TIGHT_BUDGETS, [None]), (4096, 128), (4096, 512)]
)
def test_products_equal_pythons(ptxas, arch, bits, digit):
    check_products(assemble(ptxas, multiply.generate(bits, digit), arch).cubin, bits)


@pytest.mark.gpu
@pytest.mark.parametrize(("bits", "budget"), TIGHT_BUDGETS.items())
def test_products_equal_pythons_after_fitting(tmp_path, arch, bits, budget):
    source = tmp_path / "multiply.ptx"
    source.write_text(multiply.generate(bits))
    result = regfit.fit(source, registers=budget, threads=THREADS, arch=arch, allow_spills=True)
    (kernel,) = result.kernels
    assert kernel.fitted.registers <= budget < kernel.original.registers
    check_products(result.cubin, bits)
