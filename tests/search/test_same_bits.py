"""A fitted kernel gives the bits that ptxas's own build of the original gives."""

import random

import pytest
from support.kernels import HEADER, entry, loads, module_of, stores
from support.machine import instructions_of, stored_floats

import regfit
from regfit.budget import Budget
from regfit.hardware import architecture
from regfit.ptx.reader import parse_module
from regfit.search.assembler import Assembler
from regfit.search.goal import goal_for
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.search.recipe import Recipe
from regfit.search.safety import Variant
from regfit.toolchain import assemble, find_tool


def sums_of_products(seed, count=40):
    """All products come first, so that a better order changes which of two ptxas fuses."""
    generator = random.Random(seed)
    products = [
        f"mul.f32 %f{100 + n}, %f{generator.randint(1, 9)}, %f{generator.randint(1, 9)};"
        for n in range(count)
    ]
    sums = [
        f"{generator.choice(['add', 'sub'])}.f32 %f{n}, %f{a}, %f{b};"
        for n in range(1, count + 1)
        for a, b in [generator.sample(range(100, 100 + count), 2)]
    ]
    return loads(9) + "\n".join([*products, *sums, stores(count)])


@pytest.fixture
def subject(ptxas):
    return lambda module, arch="sm_90": IsolatedKernel(
        module, "k", Assembler(ptxas, architecture(arch), (), "k.ptx")
    )


def hazard_of(subject, steps, pinned=False):
    recipe = (subject.pinned if pinned else subject.base).then(*Recipe.parse(f"v1: {steps}").passes)
    goal = goal_for(subject, Budget(registers=64, threads=128))
    return Variant(subject, goal, recipe).hazard(subject.assemble(recipe))


@pytest.mark.parametrize("seed", range(3))
def test_the_passes_change_bits_unless_the_rounding_is_pinned(subject, seed):
    kernel = subject(module_of(sums_of_products(seed)))
    steps = "schedule(target=8); demote(target=10, threads=128, room=20480); fence(spacing=8)"
    steps += "; bounds(registers=24, threads=128)"
    passes = Recipe.parse(f"v1: {steps}").passes
    expected = stored_floats(kernel.original.cubin)
    assert stored_floats(kernel.assemble(kernel.pinned.then(*passes)).cubin) == expected
    assert hazard_of(kernel, steps, pinned=True) is None
    differs = stored_floats(kernel.assemble(Recipe(passes)).cubin) != expected
    assert differs
    assert hazard_of(kernel, steps).kind == "rounding"


@pytest.mark.parametrize("start", ["", "pin; "])
def test_fit_and_a_saved_recipe_keep_the_bits_and_the_fusions(ptx_file, ptxas, tmp_path, start):
    path = ptx_file(sums_of_products(7))
    original = assemble(ptxas, path.read_text(), "sm_90").cubin
    result = regfit.fit(path, registers=24, threads=128, use_shared=False, allow_spills=True)
    rules = tmp_path / "regfit.toml"
    rules.write_text(
        f'[[kernel]]\nmatch = "k"\nrecipe = "v1: {start}schedule(target=8); bounds(registers=24)"\n'
    )
    built = regfit.build(path, config=rules, strict=True)
    assert built.kernels[0].recipe.startswith("v1: pin; schedule")
    for cubin in (result.cubin, built.cubin, assemble(ptxas, result.ptx, "sm_90", ["--fmad=false"]).cubin):
        assert stored_floats(cubin) == stored_floats(original)
    assert any(instruction.mnemonic == "FFMA" for instruction in instructions_of(result.cubin))


def test_a_build_repeats_the_very_code_that_fit_saved(ptx_file, cli, tmp_path):
    path = ptx_file(sums_of_products(7))
    rules, fitted = tmp_path / "regfit.toml", tmp_path / "fitted.ptx"
    saving = cli("fit", path, "--registers", 24, "--threads", 128, "--save", "--config", rules, "-o", fitted)
    assert saving.returncode == 0, saving.stderr
    assert "v1: pin; " in rules.read_text()
    assert regfit.build(path, config=rules, strict=True).ptx == fitted.read_text()


def test_a_pin_that_was_not_written_out_is_not_trusted(subject):
    kernel = subject(module_of(sums_of_products(0)))
    moved = Recipe.parse(
        "v1: schedule(target=8); demote(target=10, threads=128, room=20480); fence(spacing=8)"
    )
    cubin = kernel.assemble(moved).cubin
    claimed = kernel.pinned.then(*moved.passes)
    assert kernel.original_code.hazard(kernel.variants.module(moved), claimed, cubin).kind == "rounding"


def test_exact_drops_the_fusions(ptx_file):
    result = regfit.fit(ptx_file(sums_of_products(7)), registers=64, exact=True)
    assert not any(instruction.mnemonic == "FFMA" for instruction in instructions_of(result.cubin))


@pytest.mark.parametrize(
    ("body", "pinned"),
    [
        ("mul.f32 %f3, %f1, %f2; neg.f32 %f3, %f3; sub.f32 %f1, %f3, %f2;", "fma.rn.f32"),
        ("mul.ftz.f32 %f3, %f1, %f2; add.f32 %f1, %f3, %f2;", "add.rn.f32"),
        ("mul.f32 %f3, %f1, %f2; mov.f32 %f1, %f2; add.sat.f32 %f1, %f3, %f1;", "fma.rn.sat.f32"),
        ("setp.eq.u32 %p1, %r0, 1; mul.f32 %f3, %f1, %f2; @%p1 add.f32 %f1, %f3, %f2;", "fma.rn.f32"),
        (
            "mov.b32 %r1, %f1; mul.f16x2 %r2, %r1, %r1; sub.f16x2 %r1, %r1, %r2; mov.b32 %f1, %r1;",
            "fma.rn.f16x2",
        ),
        # PTX has no word for a product that is scaled in the same instruction, nor for a fused quotient.
        ("mul.f32 %f3, %f1, %f2; mul.f32 %f1, %f3, 0f3F000000;", "mul.f32"),
        ("div.full.f32 %f3, %f1, %f2; add.f32 %f1, %f3, %f2;", "add.f32"),
    ],
)
def test_what_pin_writes(subject, body, pinned):
    kernel = subject(module_of(f"{loads(2)}{body}{stores(2)}"))
    arithmetic = [s.name for s in kernel.variants.module(kernel.pinned).function("k").instructions()]
    assert [name for name in arithmetic if name[:3] in ("add", "sub", "mul", "fma")][-1] == pinned
    assert hazard_of(kernel, "fence(spacing=1)", pinned=True) is None


def test_a_quotient_that_ptxas_worked_out_must_stay_so(subject):
    """The divisor is known only once the loop is unrolled."""
    loop = """mov.u32 %r1, 3; TOP: cvt.rn.f32.u32 %f2, %r1; div.full.f32 %f1, %f1, %f2;
        add.u32 %r1, %r1, 2; setp.lt.u32 %p1, %r1, 9; @%p1 bra TOP;"""
    kernel = subject(module_of(loads(1) + loop + stores(1)))
    assert "MUFU" not in {instruction.mnemonic for instruction in instructions_of(kernel.original.cubin)}
    hidden = hazard_of(
        kernel, "demote(target=1, threads=128, room=8192); bounds(registers=64, threads=128)", True
    )
    assert hidden.kind == "rounding"


def test_a_product_that_reaches_a_sum_through_memory_is_no_fusion_to_lose(subject):
    body = """    .local .align 4 .b8 depot[64];
        mov.u64 %rd2, depot; mul.f32 %f3, %f1, %f2;
        st.local.f32 [%rd2], %f3; mad.wide.u32 %rd3, %r0, 4, %rd2; st.local.f32 [%rd3], %f2;
        ld.local.f32 %f1, [%rd2]; add.f32 %f1, %f1, %f2;"""
    kernel = subject(module_of(body.replace("mov.u64", loads(2) + "mov.u64") + stores(1)))
    moved = "frame(threads=128); bounds(registers=64, threads=128)"
    assert hazard_of(kernel, moved) is None


def test_the_fusions_of_a_callee_are_compared_too(subject):
    callee = """.func (.param .b32 r) poly(.param .b32 a) { .reg .f32 %f<3>; ld.param.f32 %f0, [a];
        mul.f32 %f1, %f0, %f0; add.f32 %f2, %f1, %f0; st.param.f32 [r], %f2; ret; }\n"""
    call = """{ .param .b32 a; .param .b32 r; st.param.f32 [a], %f1; call (r), poly, (a);
        ld.param.f32 %f1, [r]; }"""
    kernel = subject(module_of(f"{loads(2)} {call} {stores(2)}", before=callee))
    assert hazard_of(kernel, "fence(spacing=1)", pinned=True) is None
    assert hazard_of(kernel, "exact(callees)").kind == "rounding"


def test_without_machine_code_to_read_only_what_needs_none_is_changed(tmp_path, monkeypatch):
    broken = tmp_path / "nvdisasm"
    broken.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec {find_tool("nvdisasm").path} "$1"\nexit 1\n')
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    path = tmp_path / "k.ptx"
    path.write_text(HEADER + entry(sums_of_products(1, 60)))
    with pytest.raises(regfit.ToolError, match="nvdisasm"):
        regfit.fit(path, registers=24, allow_spills=True, use_shared=False)
    assert regfit.fit(path, registers=24, allow_spills=True, use_shared=False, exact=True).goal_met


def test_pins_are_read_on_one_line_and_for_other_architectures(subject):
    text = module_of(sums_of_products(2, 12).replace("\n", " ")).text.replace(".version 8.0", ".version 8.7")
    for arch in ("sm_75", "sm_120"):
        kernel = subject(parse_module(text.replace("sm_90", arch)), arch)
        names = [s.name for s in kernel.variants.module(kernel.pinned).function("k").instructions()]
        assert "fma.rn.f32" in names
        assert not {"mul.f32", "add.f32", "sub.f32"} & set(names)
