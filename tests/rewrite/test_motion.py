"""Scheduling and sinking."""

import pytest
from support.kernels import lines, loads, module_of, stores, wide_then_narrow

from regfit.ptx.syntax import Kind

LATE_USE = "st.global.u32 [%rd1+64], %r9;"
BRANCH = "setp.eq.u32 %p1, %r0, 0; @%p1 bra LATER;\n" + loads(20) + stores(20) + "LATER:\n"


def test_scheduling_shortens_lifetimes(rewrite):
    result = rewrite(module_of(wide_then_narrow(80)), "schedule(target=16)")
    assert result.peak_before > 80
    assert result.peak <= 16


def test_code_that_meets_the_target_keeps_its_order(rewrite):
    module = module_of(wide_then_narrow(80))
    assert rewrite(module, "schedule(target=100)").opcodes == rewrite(module, "unchanged").opcodes


def test_a_load_moves_past_stores_that_cannot_touch_it(rewrite):
    body = f"ld.global.u32 %r9, [%rd1+8];\n{loads(20)}{stores(20)}{LATE_USE}"
    opcodes = rewrite(module_of(body), "schedule(target=4)").opcodes
    assert abs(opcodes.index("st.global.u32") - opcodes.index("ld.global.u32")) == 1


@pytest.mark.parametrize(
    "obstacle",
    [
        "st.global.u8 [%rd1+11], 1;",
        "st.global.u8 [%rd0], 1;",
        "st.u8 [%rd0], 1;",
        "bar.sync 0;",
        "membar.gl;",
        "red.global.add.u32 [%rd0], 1;",
        "ld.volatile.global.u8 %r8, [%rd0];",
        "griddepcontrol.wait;",
        "call helper;",
    ],
)
@pytest.mark.parametrize("load", ["ld.global.u32", "ld.global.nc.u32"])
def test_a_load_stays_before_what_may_change_its_value(load, obstacle, rewrite):
    body = f"{load} %r9, [%rd1+8];\n{obstacle}\n{BRANCH}{LATE_USE}"
    steps = "sink(target=4); remat(target=4, loads); schedule(target=4)"
    result = rewrite(module_of(body, before=".func helper() { ret; }\n"), steps)
    assert result.opcodes.count(load) == 1
    assert result.is_before(load, obstacle.split()[0].rstrip(";"))


def test_the_clock_is_read_where_it_was(rewrite):
    body = f"mov.u32 %r9, %clock;\n{loads(20)}{stores(20)}{BRANCH}{LATE_USE}"
    result = rewrite(module_of(body), "sink(target=4); remat(target=4, constants); schedule(target=4)")
    assert result.text.count("%clock") == 1
    assert result.text.index("%clock") < result.text.index("ld.global.f32")


def test_carry_chains_do_not_interleave(rewrite):
    chains = lines("add.cc.u32 %r{i}, %r0, {i}; addc.u32 %r{i}0, %r0, 0;", 9, start=11)
    uses = lines("st.global.u32 [%rd1+{at}], %r{i}0;", 9, start=11)
    result = rewrite(
        module_of(chains + lines("st.global.u32 [%rd1+4], %r{i};", 9, 11) + uses), "schedule(target=4)"
    )
    assert [o for o in result.opcodes if o.startswith("add")] == ["add.cc.u32", "addc.u32"] * 9


def test_a_computation_sinks_to_the_block_that_needs_it(rewrite):
    made = lines("mad.lo.u32 %r{i}, %r0, {i}, 7;", 12, start=10)
    used = lines("st.global.u32 [%rd1+{at}], %r{i};", 12, start=10)
    result = rewrite(module_of(made + BRANCH + used), "sink(target=8)")
    assert result.is_before("st.global.f32", "mad.lo.u32")
    assert result.peak <= result.peak_before - 11


def test_nothing_sinks_into_a_loop(rewrite):
    loop = f"AGAIN:\n{LATE_USE}\nld.volatile.global.u32 %r2, [%rd0]; setp.ne.u32 %p2, %r2, 0; @%p2 bra AGAIN;"
    result = rewrite(module_of(f"popc.b32 %r9, %r0;\n{BRANCH}{loop}"), "sink(target=4)")
    assert "popc.b32" not in result.in_loops()


def test_each_instruction_keeps_its_source_line(rewrite):
    made = lines(".loc 1 {i} 1\nfma.rn.f32 %f{i}, %f1, %f2, {i}.0;", 40, start=10)
    added = ".loc 1 99 1\n" + lines("add.rn.f32 %f3, %f3, %f{i};", 40, start=10)
    module = module_of(f"{loads(3)}{made}{added}st.global.f32 [%rd1], %f3;", before='.file 1 "k.cu"\n')
    result = rewrite(module, "schedule(target=8)", flags=["-lineinfo"])
    assert result.peak < result.peak_before
    line, seen = None, []
    for statement in result.function.body:
        if statement.name == ".loc":
            line = statement.arguments.split()[1]
        elif statement.kind is Kind.INSTRUCTION and statement.name in ("fma.rn.f32", "add.rn.f32"):
            seen.append(
                line == ("99" if "add" in statement.name else statement.operands[-1].removesuffix(".0"))
            )
    assert seen == [True] * 80
