"""What ptxas learns in a second body must not change bits, and ordinary kernels must still get one."""

import struct

import numpy as np
import pytest
from support.interpreter import assert_same_results
from support.kernels import HEADER
from support.machine import instructions_of
from support.second_body import build

import regfit
from regfit.ptx.constants import may_be_constant
from regfit.ptx.lowering import lower
from regfit.ptx.reader import parse_module
from regfit.ptx.values import values_of
from regfit.toolchain import compile_to_ptx, find_tool

RECIPROCAL = "rcp.approx.ftz.f32 %f2, %f1;"
PLUS_SEVEN = f"add.u32 %r2, %r2, 7; cvt.rn.f32.u32 %f1, %r2; {RECIPROCAL}"
AGAIN = "add.s32 %r3, %r3, 1; setp.lt.s32 %p, %r3, %r1; @%p bra TOP;"


def kernel(body):
    """`%r0` is the thread, `%r1` is expected and `%f0` is loaded. `%f2` is stored."""
    return f"""{HEADER}.visible .entry k(.param .u64 data, .param .u32 n) {{
        .reg .pred %p; .reg .b16 %h<2>; .reg .b32 %r<5>; .reg .b64 %d<3>; .reg .f32 %f<5>; .reg .f64 %g<2>;
        ld.param.u64 %d0, [data]; mov.u32 %r0, %tid.x; mad.wide.u32 %d1, %r0, 4, %d0;
        ld.param.u32 %r1, [n]; ld.global.f32 %f0, [%d1]; mov.u32 %r3, 0;
        {body}
        st.global.f32 [%d1], %f2; ret; }}"""


def second_body(cubin):
    opcodes = [instruction.opcode for instruction in instructions_of(cubin)]
    return opcodes[: opcodes.index("EXIT")]


@pytest.mark.parametrize(
    ("body", "value", "count"),
    [
        (f"mul.lo.u32 %r2, %r0, %r1; {PLUS_SEVEN}", 0, 1),
        (f"and.b32 %r2, %r0, %r1; {PLUS_SEVEN}", 0, 1),
        (f"shr.u32 %r2, %r0, %r1; {PLUS_SEVEN}", 32, 1),
        (f"shfl.sync.idx.b32 %r2, %r1, 0, 31, -1; cvt.rn.f32.u32 %f1, %r2; {RECIPROCAL}", 7, 1),
        (f"setp.eq.u32 %p, %r1, 1; selp.f32 %f1, 0f40E00000, %f0, %p; {RECIPROCAL}", 1, 1),
        (f"cvt.u16.u32 %h0, %r1; cvt.rn.f32.u16 %f1, %h0; {RECIPROCAL}", 7, 1),
        # The original has 8 copies of this loop's body, as many as are left if the first of 9 trips folds.
        (
            f"mov.f32 %f1, 0f40E00000; TOP: {RECIPROCAL} add.f32 %f1, %f2, %f0;"
            + AGAIN.replace("setp.lt", "setp.ne"),
            9,
            9,
        ),
        (
            f"mov.f32 %f2, %f0; TOP: mov.f32 %f3, %f2; mul.lo.u32 %r2, %r3, %r0; {PLUS_SEVEN}"
            f"add.f32 %f2, %f2, %f3; {AGAIN}",
            3,
            3,
        ),
        # ptxas forwards these stores too late to fold what they hold, so nothing is hidden.
        (
            "mad.wide.u32 %d2, %r1, 4, %d1; st.global.f32 [%d1+512], 0f40E00000;"
            f"ld.global.f32 %f1, [%d2]; {RECIPROCAL}",
            128,
            1,
        ),
    ],
    ids=["product", "mask", "shift", "shuffle", "choice", "short", "first trip", "counter", "memory"],
)
def test_the_gpu_still_computes_every_approximate_instruction(body, value, count):
    text, cubin, hazard = build(kernel(body), value)
    assert hazard is None
    assert second_body(cubin).count("MUFU.RCP") == count
    data = np.linspace(1, 2, 512, dtype=np.float32)
    for launched in (value, value + 1):
        assert_same_results(kernel(body), text, [data, struct.pack("I", launched)], block=(32, 1, 1))


def test_a_literal_operand_folds_as_in_the_original():
    _, cubin, hazard = build(kernel(f"mov.u32 %r2, 0; {PLUS_SEVEN} st.global.u32 [%d1+512], %r1;"), 3)
    assert hazard is None
    assert "MUFU.RCP" not in [instruction.opcode for instruction in instructions_of(cubin)]


def test_a_loop_that_the_original_folds_is_declined():
    loop = f"TOP: mul.lo.u32 %r2, %r3, %r0; {PLUS_SEVEN} add.f32 %f0, %f0, %f2; {AGAIN.replace('%r1', '2')}"
    _, _, hazard = build(kernel(f"{loop} mov.f32 %f2, %f0; st.global.u32 [%d1+512], %r1;"), 3)
    assert hazard.kind == "rounding"


@pytest.mark.parametrize("trips", [8, 512])
def test_a_sum_that_is_fused_in_only_some_trips_is_declined(trips):
    """The original fuses three trips in four. Unrolled otherwise, it would fuse others."""
    body = f"""mov.f32 %f2, %f0; mov.f32 %f1, %f0; mov.u64 %d2, %d1;
        TOP: add.f32 %f2, %f2, %f1; ld.global.f32 %f3, [%d2+4]; add.u64 %d2, %d2, 4;
        mul.f32 %f1, %f3, %f3; {AGAIN}"""
    _, _, hazard = build(kernel(body), trips)
    assert hazard.kind == "rounding"


def test_fit_says_why_it_declines_a_second_body(tmp_path):
    body = f"""mov.f32 %f2, %f0; mov.f32 %f1, %f0; mov.u64 %d2, %d1;
        TOP: add.f32 %f2, %f2, %f1; ld.global.f32 %f3, [%d2+4]; add.u64 %d2, %d2, 4;
        mul.f32 %f1, %f3, %f3; {AGAIN}"""
    (path := tmp_path / "k.ptx").write_text(kernel(body))
    (fitted,) = regfit.fit(path, arch="sm_90", expect={1: 512}).kernels
    assert (fitted.goal_met, [finding.code for finding in fitted.findings]) == (False, ["unsafe-variant"])
    for given in ("1=3", ["1=3"], 5):
        with pytest.raises(regfit.InputError, match="as a mapping"):
            regfit.fit(path, arch="sm_90", expect=given)


def test_a_shuffled_literal_may_be_a_constant():
    body = "shfl.sync.idx.b32 %r4, %r3, 0, 31, -1; shfl.sync.idx.b32 %r2, %r0, 0, 31, -1;"
    module = parse_module(kernel(body))
    values = values_of(lower(module, module.function("k")))
    shuffles = [op.writes[0] in may_be_constant(values) for op in values.ops if op.name == "shfl"]
    assert shuffles == [True, False]


def test_a_divisor_that_a_loop_does_not_change_is_hidden_on_each_way_in():
    body = f"""mov.f32 %f1, 0f40E00000; mov.f32 %f2, %f0; setp.eq.u32 %p, %r0, 3; @%p bra TOP;
        ld.global.f32 %f1, [%d1+256];
        TOP: .pragma "nounroll"; div.approx.ftz.f32 %f2, %f2, %f1; {AGAIN}"""
    text, _, hazard = build(kernel(body), 5)
    assert hazard is None
    assert "xor" not in text.partition("TOP_expected:")[2].partition("ret;")[0]
    data = np.linspace(1, 2, 512, dtype=np.float32)
    for launched in (5, 6):
        assert_same_results(kernel(body), text, [data, struct.pack("I", launched)], block=(32, 1, 1))


SOURCE = """
#define ROW float* r = x + threadIdx.x * n
#define EACH for (int i = 0; i < n; i++)
extern "C" {
__global__ void softmax(float* x, int n) {
    ROW; float sum = 0; EACH sum += expf(r[i]); EACH r[i] = __fdividef(expf(r[i]), sum);
}
__global__ void fast(float* x, int n) {
    ROW; float sum = 0, top = -1e30f; EACH top = fmaxf(top, r[i]);
    EACH sum += __expf(r[i] - top); EACH r[i] = __fdividef(__expf(r[i] - top), sum);
}
__global__ void rotary(float* x, int n) { ROW; EACH r[i] *= __sinf(threadIdx.x * __expf(-0.3f * i)); }
__global__ void narrow(float* x, short n) { ROW; r[0] *= n; }
__global__ void power(double* x, int n) { x[threadIdx.x] = pow(x[threadIdx.x * n], 1.5 + n); }
__global__ void quotients(float* x, int n) { ROW; float s = 0; EACH s += __fdividef(r[i], r[i + 9]); *r = s; }
__global__ void carried(float* x, int n) {
    float q = x[51];
    EACH { x[i + 99] = q + __fdividef(x[i], x[i + 9]); q = __fdividef(x[i + 30], x[i + 40]); }
}
__global__ void neighbours(float* x, int n) {
    float last = x[51];
    _Pragma("unroll 1") EACH { float product = x[i] * x[i + 9]; x[i + 99] = last + product; last = product; }
}
}
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    (path := tmp_path_factory.mktemp("expect") / "rows.cu").write_text(SOURCE)
    return compile_to_ptx(find_tool("nvcc"), path, "sm_90", ()).ptx


@pytest.mark.parametrize("name", ["softmax", "fast", "rotary", "narrow", "power", "quotients"])
def test_an_ordinary_kernel_gets_its_second_body(compiled, name):
    assert build(compiled, 8, name)[2] is None


@pytest.mark.parametrize("trips", [2, 8])
def test_unrolling_may_not_fuse_the_other_quotient_of_a_sum(compiled, trips):
    assert build(compiled, trips, "carried")[2].kind == "rounding"


def test_unrolling_may_not_fuse_the_product_of_the_other_trip(compiled):
    left_to_ptxas = compiled.replace('.pragma "nounroll";', "")
    assert build(left_to_ptxas, 8, "neighbours")[2].kind == "rounding"
