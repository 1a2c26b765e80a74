"""Random kernels, run before and after the passes. Every bit must agree."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.divisions import THREADS, dividends, dividing, divisors
from support.frames import COHERENT, COPIES, moved_frames
from support.kernels import HEADER, entry, ring
from support.random_kernels import random_kernel

import regfit
from regfit import Budget
from regfit.hardware import architecture
from regfit.ptx.reader import parse_module
from regfit.search.assembler import Assembler
from regfit.search.goal import goal_for
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.search.recipe import Recipe
from regfit.search.replay import replay
from regfit.search.safety import Variant
from regfit.search.variants import Variants
from regfit.toolchain import assemble

pytestmark = pytest.mark.gpu

PATCHES = Path(__file__).parents[2] / "examples" / "patches.cu"
RECIPES = [
    "no-smem-spilling",
    "sink(target=12)",
    "remat(target=12, loads, floats, constants)",
    "schedule(target=12)",
    "prefetch(ahead=2)",
    "demote(target=12, threads={threads}, room=40960, padded)",
    "demote(target=20, threads={threads}, room=4096, padded)",
    "demote(target=16, threads={threads}, room=40960, behind=4)",
    "fence(spacing=6)",
    "no-allocate",
    "sink(target=24); remat(target=24); remat(target=24, loads, floats, factors); schedule(target=24); "
    "prefetch(ahead=4); demote(target=18, threads={threads}, room=40960, padded); fence(spacing=24)",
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


def applied(ptxas, kernel, steps):
    """The PTX that a build makes of this saved recipe, or None if it finds the result unsafe."""
    module, threads = parse_module(kernel.ptx), int(np.prod(kernel.block))
    assembler = Assembler(ptxas, architecture("sm_90"), (), "random.ptx")
    subject = IsolatedKernel(module, kernel.name, assembler)
    goal = goal_for(subject, Budget(registers=40, threads=threads, allow_spills=True))
    recipe = Recipe.parse(f"v1: {steps}bounds(registers=40, threads={{threads}})".format(threads=threads))
    result = replay(module, assembler, {kernel.name: Variant(subject, goal, recipe)})
    return None if result.faults else result.ptx


@pytest.mark.parametrize("seed", range(215))
def test_sums_and_products_without_rounding_keep_the_bits_of_ptxas(seed, ptxas, tmp_path, record_property):
    """A few cannot be pinned, and are left alone. The seeds suffice for 200 that are rewritten."""
    cupy = pytest.importorskip("cupy")
    kernel = random_kernel(seed, 24, open_rounding=True)
    texts = [
        applied(ptxas, kernel, steps)
        for steps in ("", "pin; schedule(target=12); ", f"{RECIPES[-1].replace('40960', '4096')}; ")
    ]
    record_property("rewritten", any(texts[1:]))
    if seed % 20 == 0:
        (tmp_path / "k.ptx").write_text(kernel.ptx)
        budget = {"registers": 40, "threads": int(np.prod(kernel.block)), "allow_spills": True}
        result = regfit.fit(tmp_path / "k.ptx", arch="sm_90", **budget)
        assert result.goal_met or "unsafe-variant" in [finding.code for finding in result.kernels[0].findings]
        texts.append(result.ptx)
    expected = run(cupy, ptxas, kernel, kernel.ptx)
    for text in filter(None, texts):
        assert np.array_equal(run(cupy, ptxas, kernel, text), expected)


def test_without_pinning_the_same_passes_change_bits(ptxas):
    cupy = pytest.importorskip("cupy")

    def differs(kernel):
        rounded = Variants(parse_module(kernel.ptx), kernel.name).module(
            Recipe.parse("v1: schedule(target=12)")
        )
        return not np.array_equal(*(run(cupy, ptxas, kernel, text) for text in (kernel.ptx, rounded.text)))

    assert any(differs(random_kernel(seed, 24, open_rounding=True)) for seed in range(20))


@pytest.mark.parametrize("seed", range(64))
def test_a_moved_frame_gives_the_same_bits(seed, ptxas):
    cupy = pytest.importorskip("cupy")
    kernel, rewrites = moved_frames(seed)
    expected = run(cupy, ptxas, kernel, Variants(parse_module(kernel.ptx), kernel.name).module(COHERENT).text)
    assert expected.any()
    for recipe, text in rewrites.items():
        assert np.array_equal(run(cupy, ptxas, kernel, text), expected), (
            f"moved_frames({seed}) after {recipe}"
        )


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_that_is_read_in_place_gives_the_same_bits(name, ptxas, copies):
    cupy = pytest.importorskip("cupy")
    variants, results = Variants(copies, name), []
    for recipe in (Recipe(), Recipe.parse("v1: in-place")):
        module = cupy.cuda.Module()
        module.load(assemble(ptxas, variants.module(recipe).text, "sm_90").cubin)
        data = cupy.asarray(np.random.default_rng(7).integers(0, 2**32, 256, np.uint32))
        table = np.arange(1, 257, dtype=np.uint8).view([("bytes", np.uint8, 256)])[0]
        module.get_function(name)((1,), (256,), (data, table))
        results.append(data.get())
    assert np.array_equal(*results) and len(set(results[0])) > 8


@pytest.mark.parametrize("flags", [(), ("-use_fast_math",)])
def test_both_bodies_of_a_specialised_kernel_give_the_same_bits(flags):
    cupy = pytest.importorskip("cupy")
    expect = {"2": 3, "2+4": 24, "2+8": 28, "2+12": 3, "blockDim.x": 128}
    fitted = regfit.fit(PATCHES, arch="sm_90", expect=expect, flags=flags)
    assert fitted.goal_met and "expect(" in fitted.kernels[0].recipe
    image = cupy.asarray(np.random.default_rng(7).normal(size=4096).astype(np.float32))
    for sizes, threads in (
        ((3, 24, 28, 3), 128),
        ((3, 24, 28, 3), 96),
        ((3, 28, 24, 3), 128),
        ((2, 9, 7, 2), 128),
    ):
        geometry, count, results = (
            np.array(sizes, np.int32).view([("sizes", np.int32, 4)])[0],
            np.prod(sizes[:3]),
            [],
        )
        for cubin in (fitted.kernels[0].original_cubin, fitted.cubin):
            (module := cupy.cuda.Module()).load(cubin)
            columns = cupy.zeros(9 * int(count), np.float32)
            module.get_function("patches")((5,), (threads,), (image, columns, geometry, np.int32(count)))
            results.append(columns.get().tobytes())
        assert results[0] == results[1] and any(results[0])


@pytest.mark.parametrize("type_name", ["u32", "s32", "u64", "s64"])
def test_multiplying_gives_what_the_gpu_gets_by_dividing(type_name, ptxas):
    cupy, bits = pytest.importorskip("cupy"), int(type_name[1:])
    variants = Variants(parse_module(dividing(type_name)), "k")

    def results(steps, divisor):
        (module := cupy.cuda.Module()).load(
            assemble(ptxas, variants.module(Recipe.parse(f"v1: {steps}")).text, "sm_90").cubin
        )
        data = cupy.asarray(dividends(bits, divisor))
        module.get_function("k")((1,), (THREADS,), (data, data.dtype.type(divisor)))
        return data.get().tolist()

    for divisor in divisors(bits):
        expected = results("unchanged", divisor)
        assert results("reciprocals", divisor) == expected, divisor
        assert results(f"expect(1={divisor})", divisor) == expected, divisor


def test_static_shared_memory_beyond_48_kib_launches(ptxas, tmp_path):
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.Device().compute_capability != "90":
        pytest.skip("the kernel is for sm_90a")
    (path := tmp_path / "k.ptx").write_text(HEADER + entry(ring(160)))
    fitted = regfit.fit(path, arch="sm_90a", threads=512, blocks=1)
    assert fitted.kernels[0].added_shared_bytes > 48 * 1024
    results = []
    for cubin in (assemble(ptxas, path.read_text(), "sm_90a", ["-maxrregcount=128"]).cubin, fitted.cubin):
        (module := cupy.cuda.Module()).load(cubin)
        data = cupy.asarray(np.random.default_rng(7).uniform(-0.5, 0.5, 161 * 1024).astype(np.float32))
        data[:1] = cupy.asarray(np.array([3], np.int32).view(np.float32))
        module.get_function("k")((1,), (512,), (data,))
        results.append(data.get().tobytes())
    assert results[0] == results[1]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_finds_nothing(tool):
    pytest.importorskip("cupy")
    if not (sanitizer := shutil.which("compute-sanitizer")):
        pytest.skip("compute-sanitizer is not on PATH")
    tests = [f"{__file__}::test_variants_match_the_original[{seed}]" for seed in range(6)]
    tests += [f"{__file__}::test_a_moved_frame_gives_the_same_bits[{seed}]" for seed in range(8)]
    program = [sys.executable, "-m", "pytest", "-q", *tests]
    done = subprocess.run(
        [sanitizer, "--tool", tool, "--error-exitcode=1", *program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    assert "14 passed" in done.stdout
    assert " 0 errors" in done.stdout or "(0 errors" in done.stdout
