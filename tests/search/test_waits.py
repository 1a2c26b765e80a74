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


def with_own_slots(use, reload):
    """The same loop with its slots written out, around a use of `factor` and its reload."""
    return f"""{HEADER}.visible .entry k(.param .u64 data) .maxntid 128 .minnctapersm 1 .maxnreg 32 {{
    .shared .align 8 .b8 slots[3072]; .reg .pred some, small, rare, again;
    .reg .b64 own, x, y, factor, step, high, a, b; .reg .b32 trip, salt, wide, narrow;
    mov.u32 trip, %tid.x; mov.u32 wide, slots;
    mad.lo.u32 narrow, trip, 4, wide; mad.lo.u32 wide, trip, 8, wide;
    ld.param.u64 own, [data]; mad.wide.u32 own, trip, 256, own; STORE.b32 [narrow+2048], trip;
    ld.global.v2.u64 {{x, step}}, [own]; ld.global.u32 salt, [own+32];
    STORE.b32 [narrow+2560], salt; STORE.b64 [wide], own;
    div.u64 factor, x, step; setp.eq.u64 rare, step, 1; STORE.b64 [wide+1024], factor;
    LOAD.b32 trip, [narrow+2048]; LOAD.b32 salt, [narrow+2560]; LOAD.b64 own, [wide];
TRIP:
    STORE.b32 [narrow+2048], trip;
    mul.lo.u64 x, x, x; shr.u64 high, x, 32; setp.eq.u64 small, high, 0; @small bra NEXT;
    {use}
NEXT:
    ld.global.u64 a, [own+64]; ld.global.u64 b, [own+72]; mad.lo.u64 x, x, a, b; mad.lo.u64 x, x, b, a;
    LOAD.b32 salt, [narrow+2560]; cvt.u64.u32 y, salt; xor.b64 x, x, y; st.global.u64 [own+16], x;
    LOAD.b32 trip, [narrow+2048]; add.u32 trip, trip, 1; setp.lt.u32 again, trip, 300;
    {reload}
    ret; }}""".replace("STORE", "st.volatile.shared").replace("LOAD", "ld.volatile.shared")


def test_unrelated_guards_do_not_excuse_a_missing_wait():
    use = "@rare st.global.u64 [own+200], factor; @rare ld.global.u64 x, [x];"
    text = with_own_slots(
        use, "setp.ne.u32 some, salt, 5; @some LOAD.b64 factor, [wide+1024]; @again bra TRIP;"
    )
    assert "STG" in missing_wait(isolated(text, "k").original.cubin, "k")


def test_exact_rounding_alone_can_lose_a_wait(tmp_path):
    use = """mul.f64 y, factor, factor; add.f64 factor, y, factor;
        @rare xor.b64 x, x, factor; @rare div.rn.f64 x, x, step;"""
    reload = "LOAD.b64 factor, [wide+1024];"
    text = with_own_slots(use, f"{reload} @!again bra OUT; {reload} bra TRIP; OUT:")
    kernel = isolated(text, "k")
    assert missing_wait(kernel.original.cubin, "k") is None
    assert missing_wait(kernel.assemble(Recipe.parse("v1: exact")).cubin, "k")
    (path := tmp_path / "k.ptx").write_text(text)
    assert missing_wait(regfit.fit(path, registers=32, threads=128, exact=True).cubin, "k") is None
    with pytest.raises(regfit.ToolError, match="no safe build"):
        regfit.fit(path, registers=32, threads=128, exact=True, use_shared=False)
