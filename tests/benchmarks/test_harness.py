import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.errors import BenchmarkError
from benchmarks.knobs import PLAIN_CAP
from benchmarks.sources import bignum
from benchmarks.suite import ARCH, SUITE, SuiteKernel
from benchmarks.workloads.launch import BFLOAT16, Launch, output, uniform
from regfit.toolchain import assemble, find_tool

pytestmark = pytest.mark.gpu

# y[i] = 3 * x[i] for the first 96 of 128 threads.
SCALE = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry scale(.param .u64 x, .param .u64 y)
{
.reg .b64 %x, %y, %offset, %value;
.reg .b32 %i;
.reg .pred %p;
ld.param.u64 %x, [x];
ld.param.u64 %y, [y];
mov.u32 %i, %tid.x;
setp.lt.u32 %p, %i, 96;
mul.wide.u32 %offset, %i, 8;
add.u64 %x, %x, %offset;
add.u64 %y, %y, %offset;
ld.f64 %value, [%x];
mul.f64 %value, %value, 3.0;
@%p st.f64 [%y], %value;
}
"""


def scale_launch(rng, small):
    return Launch((1, 1, 1), (uniform("x", rng, 128, 1, 2), output("y", 128, unwritten=32)))


SCALE_KERNEL = SuiteKernel("scale", "", "scale", (128, 1, 1), scale_launch)


@pytest.fixture
def make_harness(harness_class):
    return lambda kernel, ptx: harness_class(kernel, cubin(ptx), small=True)


def cubin(ptx):
    return assemble(find_tool("ptxas"), ptx, ARCH).cubin


@pytest.mark.parametrize(
    ("old", "new", "least", "most", "matches"),
    [
        ("3.0", "3.0", 0, 0, True),
        ("3.0", "3.000000000003", 1e-13, 1e-12, True),
        ("3.0", "3.000003", 1e-7, 1e-6, False),
        ("3.0", "0d7FF8000000000000", math.inf, math.inf, False),
        ("96", "95", math.inf, math.inf, False),
        ("96", "97", math.inf, math.inf, False),
    ],
    ids=["same", "rounding", "wrong", "nan", "one-store-less", "one-store-more"],
)
def test_floats_are_compared_with_the_original(make_harness, old, new, least, most, matches):
    result = make_harness(SCALE_KERNEL, SCALE).measure({"variant": cubin(SCALE.replace(old, new))})["variant"]
    assert least <= result.error <= most
    assert result.matches is matches


@pytest.mark.parametrize(
    ("old", "new", "matches"),
    [("3.0", "3.0", True), ("3.0", "3.01", True), ("3.0", "3.2", False), ("96", "95", False)],
    ids=["same", "one-unit", "wrong", "one-store-less"],
)
def test_bfloat16_is_compared_as_a_number(make_harness, old, new, matches):
    def launch(rng, small):
        return Launch((1, 1, 1), (uniform("x", rng, 128, 1, 2), output("y", 128, BFLOAT16, unwritten=32)))

    ptx = SCALE.replace("add.u64 %y, %y, %offset", "mad.wide.u32 %y, %i, 2, %y").replace(
        "@%p st.f64 [%y], %value;",
        ".reg .f32 %f;\n.reg .b16 %h;\n"
        "cvt.rn.f32.f64 %f, %value;\ncvt.rn.bf16.f32 %h, %f;\n@%p st.b16 [%y], %h;",
    )
    harness = make_harness(replace(SCALE_KERNEL, workload=launch), ptx)
    result = harness.measure({"variant": cubin(ptx.replace(old, new))})["variant"]
    assert (result.matches, result.error == 0) == (matches, old == new)


def test_a_large_dynamic_region_is_granted_and_limits_the_blocks(make_harness):
    through_shared = (
        "st.volatile.shared.f64 [region+99992], 3.0;\nld.volatile.shared.f64 %offset, [region+99992];"
    )
    ptx = SCALE.replace(".visible", ".extern .shared .align 8 .b8 region[];\n.visible").replace(
        "mul.f64 %value, %value, 3.0;", f"{through_shared}\nmul.f64 %value, %value, %offset;"
    )
    harness = make_harness(replace(SCALE_KERNEL, dynamic_smem=100_000), ptx)
    result = harness.measure({"plain": cubin(SCALE)})["plain"]
    assert (result.error, result.blocks_per_sm) == (0, 2)


def test_a_variant_that_spoils_an_input_fails_alone(make_harness):
    cubins = {"spoiler": cubin(SCALE.replace("[%y]", "[%x]")), "good": cubin(SCALE)}
    results = make_harness(SCALE_KERNEL, SCALE).measure(cubins)
    assert {label: result.matches for label, result in results.items()} == {"spoiler": False, "good": True}


def test_timing_a_wrong_variant_does_not_spoil_the_next_measurement(make_harness):
    harness = make_harness(SCALE_KERNEL, SCALE)
    harness.measure({"spoiler": cubin(SCALE.replace("[%y]", "[%x]"))})
    assert harness.matches("good", cubin(SCALE))


@pytest.mark.parametrize(("old", "new"), [("3.0", "0.0"), ("3.0", "0d7FF0000000000000"), ("96", "64")])
def test_a_degenerate_original_is_refused(make_harness, old, new):
    with pytest.raises(BenchmarkError, match="is no reference"):
        make_harness(SCALE_KERNEL, SCALE.replace(old, new))


@pytest.mark.parametrize("generate", [bignum.by_columns, bignum.by_rows])
def test_the_bignum_kernels_multiply(make_harness, generate):
    harness = make_harness(SUITE["bignum/cols"], generate())
    ((array, buffer),) = harness.buffers.items()
    factor = sum(limb << 32 * i for i, limb in enumerate(bignum.FACTOR))
    numbers = np.stack([array.values, buffer.data.get()]).reshape(2, -1, bignum.LIMBS)
    for before, after in zip(*numbers, strict=True):
        product = int.from_bytes(before.tobytes(), "little") * factor**2 % 2**2048
        assert int.from_bytes(after.tobytes(), "little") == product


def test_integers_must_be_equal_and_the_driver_gives_the_residency(make_harness):
    ptx = bignum.by_rows()
    wrong = ptx.replace("LOOP:", "xor.b32 %a63,%a63,1;\nLOOP:")
    cubins = {"capped": cubin(PLAIN_CAP.apply(ptx, 128, 64)), "wrong": cubin(wrong)}
    results = make_harness(SUITE["bignum/rows"], ptx).measure(cubins)
    assert (results["capped"].error, results["capped"].matches) == (0, True)
    assert (results["capped"].registers, results["capped"].blocks_per_sm) == (64, 8)
    assert not results["wrong"].matches
