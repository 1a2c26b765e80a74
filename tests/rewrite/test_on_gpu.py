"""Random kernels, run before and after the passes. Their arithmetic is exact, so every bit must agree."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.random_kernels import random_kernel

from regfit.ptx.reader import parse_module
from regfit.search.recipe import Recipe
from regfit.search.variants import Variants
from regfit.toolchain import assemble

pytestmark = pytest.mark.gpu

RECIPES = [
    "no-smem-spilling",
    "sink(target=12)",
    "remat(target=12, loads, floats, constants)",
    "schedule(target=12)",
    "prefetch(ahead=2)",
    "demote(target=12, threads={threads}, room=40960)",
    "demote(target=20, threads={threads}, room=4096)",
    "demote(target=16, threads={threads}, room=40960, behind=4)",
    "fence(spacing=6)",
    "sink(target=24); remat(target=24); remat(target=24, loads, floats, factors); schedule(target=24); "
    "prefetch(ahead=4); demote(target=18, threads={threads}, room=40960); fence(spacing=24)",
]


def run(cupy, ptxas, kernel, text, dynamic_bytes=0):
    module = cupy.cuda.Module()
    module.load(assemble(ptxas, text, f"sm_{cupy.cuda.Device().compute_capability}").cubin)
    data = cupy.asarray(np.random.default_rng(7).integers(0, 2**32, kernel.input_words, np.uint32))
    output = cupy.zeros(kernel.output_words, np.uint32)
    module.get_function(kernel.name)((kernel.blocks,), kernel.block, (data, output), shared_mem=dynamic_bytes)
    return output.get()


@pytest.mark.parametrize("seed", range(48))
def test_variants_match_the_original(seed, ptxas):
    cupy = pytest.importorskip("cupy")
    kernel = random_kernel(seed)
    variants = Variants(parse_module(kernel.ptx), kernel.name)
    threads = int(np.prod(kernel.block))
    original = variants.module(Recipe.parse("v1: coherent")).text
    expected = run(cupy, ptxas, kernel, original)
    assert expected.any()
    for steps in RECIPES:
        recipe = Recipe.parse(
            f"v1: coherent; {steps}; bounds(registers=32, threads={{threads}})".format(threads=threads)
        )
        variants.prove(recipe)
        found = run(cupy, ptxas, kernel, variants.module(recipe).text, recipe.dynamic_bytes or 0)
        assert np.array_equal(found, expected), f"random_kernel({seed}) after {recipe}"


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_finds_nothing(tool):
    pytest.importorskip("cupy")
    if not (sanitizer := shutil.which("compute-sanitizer")):
        pytest.skip("compute-sanitizer is not on PATH")
    tests = [f"{__file__}::test_variants_match_the_original[{seed}]" for seed in range(6)]
    program = [sys.executable, "-m", "pytest", "-q", *tests]
    done = subprocess.run(
        [sanitizer, "--tool", tool, "--error-exitcode=1", *program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert "6 passed" in done.stdout
    assert " 0 errors" in done.stdout or "(0 errors" in done.stdout
