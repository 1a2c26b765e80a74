import pytest
from support.kernels import loads, module_of, ring, stores
from support.random_kernels import random_kernel

from regfit.binary import kernel_code
from regfit.ptx.code import CARRY
from regfit.ptx.emitting import emit
from regfit.ptx.lowering import lower
from regfit.ptx.opcodes import Effect, facts_of, may_fuse
from regfit.ptx.reader import parse_module
from regfit.ptx.values import values_of
from regfit.toolchain import assemble
from regfit.verify import verify


def lowered(body):
    module = module_of(body)
    return lower(module, module.function("k"))


def op_named(code, opcode):
    return next(op for op in code.ops() if op.opcode == opcode)


@pytest.mark.parametrize("number", range(6))
def test_lowering_and_emitting_changes_nothing_that_matters(number):
    module = parse_module(random_kernel(number).ptx)
    (kernel,) = module.kernels
    verify(module, module.with_functions(emit(lower(module, kernel))), kernel.name)


def test_ptxas_makes_the_same_code_of_an_emitted_kernel(ptxas):
    module = module_of(ring(20))
    emitted = module.with_functions(emit(lower(module, module.function("k"))))
    before, after = (kernel_code(assemble(ptxas, m.text, "sm_90").cubin) for m in (module, emitted))
    assert before == after


def test_emitted_text_keeps_windows_line_endings():
    module = parse_module(module_of(ring(3)).text.replace("\n", "\r\n"))
    text = emit(lower(module, module.function("k"))).text
    assert "\n" in text
    assert "\n" not in text.replace("\r\n", "")


def test_a_name_in_an_inner_scope_is_another_register():
    code = lowered("mov.u32 %r1, 1; { .reg .b32 %r1; not.b32 %r1, %r0; } st.global.u32 [%rd1], %r1;")
    assert op_named(code, "not.b32").writes[0] not in op_named(code, "st.global.u32").reads


def test_a_predicated_write_also_reads():
    op = op_named(lowered("mov.u32 %r1, 0; setp.eq.u32 %p1, %r0, 0; @%p1 not.b32 %r1, %r0;"), "not.b32")
    assert set(op.writes) < set(op.reads)


def test_the_carry_is_a_register():
    code = lowered("add.cc.u32 %r1, %r0, %r0; addc.u32 %r2, %r0, 0;")
    assert CARRY in op_named(code, "add.cc.u32").writes
    assert CARRY in op_named(code, "addc.u32").reads


def test_pressure_counts_words():
    doubles = "ld.global.f64 %fd1, [%rd1]; ld.global.f64 %fd2, [%rd1+8];"
    narrow = values_of(lowered(loads(30) + stores(30))).peak
    wide = values_of(
        lowered(f"{doubles}{loads(30)}{stores(30)}st.global.v2.f64 [%rd1], {{%fd1, %fd2}};")
    ).peak
    assert (narrow, wide) == (30 + 2, 30 + 2 + 4)


def test_what_a_loop_carries_is_live_throughout_it():
    code = lowered(ring(30))
    values = values_of(code)
    in_loop = [
        level for level, block in zip(values.pressure, values.block_at, strict=True) if code.flow.depth(block)
    ]
    assert min(in_loop) >= 30


@pytest.mark.parametrize(
    ("opcode", "effect"),
    [
        ("fma.rn.f64", Effect.PURE),
        ("ld.global.nc.v4.f32", Effect.LOAD),
        ("ld.volatile.global.u32", Effect.ORDERED),
        ("ld.acquire.gpu.u32", Effect.ORDERED),
        ("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32", Effect.ORDERED),
        ("atom.global.add.u32", Effect.ORDERED),
        ("shfl.sync.bfly.b32", Effect.WARP),
        ("wgmma.wait_group.sync.aligned", Effect.WALL),
        ("teleport.b32", Effect.UNKNOWN),
    ],
)
def test_effects(opcode, effect):
    assert facts_of(opcode).effect is effect


def test_only_unrounded_float_arithmetic_may_fuse():
    fusable = [
        o
        for o in ("mul.f32", "add.ftz.f32", "sub.f64", "mul.rn.f32", "add.s32", "div.full.f32")
        if may_fuse(o)
    ]
    assert fusable == ["mul.f32", "add.ftz.f32", "sub.f64"]


def test_all_that_stands_before_an_address_is_written():
    opcode = "mbarrier.try_wait.phase_type::primary.shared.b64"
    code = lowered(f"{opcode} %p1|%p2, %h1, [%r0], %rd0;")
    op = op_named(code, opcode)
    written, read = ([code.registers[r].name for r in registers] for registers in (op.writes, op.reads))
    assert (written, read) == (["%p1", "%p2", "%h1"], ["%r0", "%rd0"])
