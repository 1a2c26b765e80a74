import itertools

from support.kernels import lines, loads, module_of, stores

from regfit.binary import kernel_code

PAIRS = (
    loads(40) + lines("mul.f32 %f{i}00, %f{i}, %f{i}; add.f32 %f{i}, %f{i}00, %f1;", 9, start=11) + stores(40)
)


def test_fences_stand_about_as_far_apart_as_asked(rewrite):
    opcodes = rewrite(module_of(loads(100) + stores(100)), "fence(spacing=30)").opcodes
    places = [index for index, opcode in enumerate(opcodes) if opcode == "pmevent"]
    assert len(places) >= 4
    assert all(20 <= later - earlier <= 41 for earlier, later in itertools.pairwise(places))


def test_no_fence_splits_a_carry_chain_or_a_fusable_pair(rewrite):
    chain = "add.cc.u32 %r1, %r0, %r0;\n" + "addc.cc.u32 %r1, %r1, %r0;\n" * 20 + "st.global.u32 [%rd1], %r1;"
    opcodes = rewrite(module_of(PAIRS + chain), "fence(spacing=1)").opcodes
    after_fences = {later for earlier, later in itertools.pairwise(opcodes) if earlier == "pmevent"}
    assert "mul.f32" in after_fences
    assert after_fences.isdisjoint({"add.f32", "addc.cc.u32"})


def test_exact_gives_the_code_of_a_build_without_fusion(rewrite):
    module = module_of(PAIRS)
    fused, unfused = rewrite(module, "unchanged"), rewrite(module, "unchanged", flags=["--fmad=false"])
    pinned = kernel_code(rewrite(module, "exact").assembly.cubin)
    assert pinned == kernel_code(unfused.assembly.cubin) != kernel_code(fused.assembly.cubin)
