import pytest
from support.kernels import lines, loads, module_of, ring, stores

STORE, RELOAD = "st.volatile.shared.b32", "ld.volatile.shared.b32"


def demoted(target, room=48 * 1024, more="", threads=128):
    bounds = f"bounds(registers=48, threads={threads})"
    return f"demote(target={target}, threads={threads}, room={room}{more}); {bounds}"


def test_demotion_takes_the_place_of_spills(rewrite):
    module = module_of(ring(60))
    assert rewrite(module, "bounds(registers=48)").usage.total_spill_bytes > 0
    result = rewrite(module, demoted(32))
    assert (result.usage.total_spill_bytes, result.usage.stack_bytes) == (0, 0)
    assert 0 < result.usage.shared_bytes <= 40 * 128 * 4


def test_what_a_loop_does_not_use_goes_first(rewrite):
    idle = lines("ld.global.u32 %r{i}, [%rd1+{at}];", 30, start=100)
    used = lines("st.global.u32 [%rd1+{at}], %r{i};", 30, start=100)
    result = rewrite(module_of(idle + ring(20) + used), demoted(32))
    assert RELOAD in result.opcodes
    assert {STORE, RELOAD}.isdisjoint(result.in_loops())


def test_slots_are_used_again(rewrite):
    phase = loads(60) + "bar.sync 0;\n" + stores(60)
    once, thrice = (rewrite(module_of(phase * times), demoted(32)) for times in (1, 3))
    assert thrice.opcodes.count(STORE) == 3 * once.opcodes.count(STORE)
    assert thrice.usage.shared_bytes == once.usage.shared_bytes


@pytest.mark.parametrize("room", [0, 511, 512, 5000])
def test_the_room_is_never_exceeded(room, rewrite):
    assert rewrite(module_of(ring(60)), demoted(32, room)).usage.shared_bytes == room // 512 * 512


def test_the_dynamic_region_keeps_its_alignment(rewrite):
    module = module_of(
        "st.shared.u32 [dynamic], 1;\n" + ring(60), before=".extern .shared .align 16 .b8 dynamic[];\n"
    )
    added = rewrite(module, demoted(33, more=", padded", threads=96)).usage.shared_bytes
    assert added > 0
    assert added % 1024 == 0


def test_a_product_is_not_parted_from_its_sum(rewrite):
    products = lines("mul.f32 %f{i}0, %f{i}, %f{next};", 30, start=11)
    sums = lines("add.f32 %f{i}, %f{i}0, %f1;", 30, start=11)
    result = rewrite(module_of(loads(41) + products + sums + stores(41)), demoted(8))
    made = {s.operands[0] for s in result.function.instructions() if s.name == "mul.f32"}
    saved = {s.operands[1] for s in result.function.instructions() if s.name == STORE}
    assert saved
    assert made.isdisjoint(saved)


def test_an_output_can_be_fitted_again(rewrite):
    first = rewrite(module_of(ring(60)), demoted(44, room=8192))
    second = rewrite(first.module, demoted(24))
    assert second.usage.shared_bytes > first.usage.shared_bytes


def test_an_operand_that_ptxas_folds_stays_in_its_sight(rewrite):
    known = "mov.u32 %r9, 3; cvt.rn.f32.u32 %f99, %r9;"
    module = module_of(f"{known}{ring(40)}{loads(2)}div.full.f32 %f1, %f1, %f99;{stores(2)}")
    instructions = list(rewrite(module, demoted(8)).function.instructions())
    divisor = next(s.operands[2] for s in instructions if s.name == "div.full.f32")
    assert [s.name for s in instructions if divisor in s.operands] == ["cvt.rn.f32.u32", "div.full.f32"]
