"""The installed ptxas leaves out a wait for one recipe of this kernel. No result may have that fault."""

import pytest
from support.kernels import HEADER
from support.second_body import isolated

import regfit
from regfit.binary.cubin import function_code
from regfit.binary.encoding import jumps_with_scoreboard
from regfit.budget import Budget
from regfit.search.goal import goal_for
from regfit.search.recipe import Recipe
from regfit.search.safety import Variant
from regfit.search.waits import missing_wait

KERNEL = f"""{HEADER}.visible .entry k(.param .u64 data) {{
    .reg .b64 own, x, y, factor, step, high, a, b; .reg .b32 trip, salt; .reg .pred small, rare, again;
    ld.param.u64 own, [data]; mov.u32 trip, %tid.x; mad.wide.u32 own, trip, 256, own;
    ld.global.v2.u64 {{x, step}}, [own]; ld.global.u32 salt, [own+32];
    div.u64 factor, x, step; setp.eq.u64 rare, step, 1;
TRIP:
    mul.lo.u64 x, x, x; shr.u64 high, x, 32; setp.eq.u64 small, high, 0; @small bra NEXT;
    mul.lo.u64 x, x, factor; @rare div.u64 x, x, step;
NEXT:
    ld.global.u64 a, [own+64]; ld.global.u64 b, [own+72]; mad.lo.u64 x, x, a, b; mad.lo.u64 x, x, b, a;
    cvt.u64.u32 y, salt; xor.b64 x, x, y; st.global.u64 [own+16], x;
    add.u32 trip, trip, 1; setp.lt.u32 again, trip, 300; @again bra TRIP;
    ret; }}"""


def recipe(target):
    slots = f"demote(target={target}, threads=128, room=16384)"
    return f"v1: {slots}; bounds(registers=32, threads=128, blocks=1)"


def hazard_of(target):
    kernel, steps = isolated(KERNEL, "k"), Recipe.parse(recipe(target))
    variant = Variant(kernel, goal_for(kernel, Budget(registers=32, threads=128)), steps)
    return variant.hazard(kernel.assemble(steps))


def test_a_proved_variant_that_does_not_wait_for_its_slot_is_dropped():
    hazard = hazard_of(10)
    assert hazard.kind == "wait"
    assert "without waiting" in hazard.reason


def test_its_neighbour_with_slots_in_the_same_loop_is_kept():
    cubin = isolated(KERNEL, "k").assemble(Recipe.parse(recipe(8))).cubin
    assert jumps_with_scoreboard(function_code(cubin)["k"], 90)
    assert hazard_of(8) is None


def test_a_build_does_not_apply_such_a_saved_recipe(tmp_path):
    (path := tmp_path / "k.ptx").write_text(KERNEL)
    (rules := tmp_path / "regfit.toml").write_text(f'[[kernel]]\nmatch = "k"\nrecipe = "{recipe(10)}"\n')
    with pytest.warns(regfit.BudgetWarning, match="without waiting"):
        assert missing_wait(regfit.build(path, config=rules).cubin, "k") is None
    rules.write_text(f"search = false\n{rules.read_text()}")
    with pytest.raises(regfit.RegfitError, match="without waiting"):
        regfit.build(path, config=rules, strict=True)
