import pytest
from support.kernels import lines, loads, module_of, ring, stores

COUNT = 40
STRIDE = "ld.global.u32 %r2, [%rd0+4]; mul.wide.s32 %rd2, %r2, 4; mov.u64 %rd9, %rd1;\n"
CHAIN = "".join(f"add.s64 %rd{i}, %rd{i - 1}, %rd2;\n" for i in range(10, 10 + COUNT))
LOOP = (
    'ld.global.u32 %r1, [%rd0];\nAGAIN:\n.pragma "nounroll";\n'
    + lines(
        "ld.global.f32 %f1, [%rd{i}]; fma.rn.f32 %f2, %f1, %f1, %f1; st.global.f32 [%rd{i}], %f2;", COUNT, 10
    )
    + "sub.u32 %r1, %r1, 1; setp.gt.s32 %p1, %r1, 0; @%p1 bra AGAIN;"
)


def test_ptxas_does_not_merge_recomputed_addresses_again(rewrite):
    module = module_of(STRIDE + CHAIN + LOOP)
    plain, remade = (
        rewrite(module, "bounds(registers=32)"),
        rewrite(module, "remat(target=24); bounds(registers=32)"),
    )
    assert plain.usage.total_spill_bytes > 0
    assert remade.usage.total_spill_bytes == 0


def test_nothing_is_recomputed_under_the_target(rewrite):
    module = module_of(STRIDE + CHAIN + LOOP)
    assert rewrite(module, "remat(target=120)").opcodes == rewrite(module, "unchanged").opcodes


def test_read_only_loads_are_repeated_only_on_request(rewrite):
    fetched = lines("ld.global.nc.f32 %f{i}, [%rd1+{at}];", 30, start=100)
    summed = lines("add.rn.f32 %f1, %f1, %f{i};", 30, start=100)
    module = module_of(f"{fetched}{loads(1)}{summed * 2}{stores(1)}")
    assert rewrite(module, "remat(target=8)").opcodes.count("ld.global.nc.f32") == 30
    repeated = rewrite(module, "remat(target=8, loads)")
    assert repeated.opcodes.count("ld.global.nc.f32") > 30
    assert repeated.peak < repeated.peak_before / 2


def test_constants_and_parameters_are_fetched_again(rewrite):
    module = module_of("mov.b32 %r5, 0x12345678;\n" + ring(40) + "st.global.u32 [%rd0+8], %r5;")
    result = rewrite(module, "remat(target=8, constants)")
    assert result.opcodes.count("ld.param.u64") > 1
    assert str(0x12345678) in result.text.partition("AGAIN;")[2]


def test_a_vector_register_is_not_recomputed(rewrite):
    pair = ".reg .v2 .b32 %pair; mov.v2.b32 %pair, {%r0, %r0};\n"
    result = rewrite(module_of(pair + ring(40) + "st.global.u32 [%rd1], %pair.y;"), "remat(target=8)")
    assert result.opcodes.count("mov.v2.b32") == 1


def hoisted_table(inside="", after=""):
    """Shared words that are loaded once and then needed on every trip of a loop."""
    return module_of(
        ".shared .align 4 .b8 table[1024]; mov.u32 %r5, table; mad.lo.u32 %r6, %r0, 4, %r5;"
        "st.shared.u32 [%r6], %r0; bar.sync 0;\n"
        + "".join(f"ld.shared.f32 %f{100 + i}, [%r6+{12 * i}];\n" for i in range(COUNT))
        + 'ld.global.f32 %f1, [%rd1]; ld.global.u32 %r1, [%rd0];\nAGAIN:\n.pragma "nounroll";\n'
        + lines("fma.rn.f32 %f1, %f1, %f1, %f{i};", COUNT, 100)
        + f"{inside} sub.u32 %r1, %r1, 1; setp.gt.s32 %p1, %r1, 0; @%p1 bra AGAIN; {after}"
        + "st.global.f32 [%rd1], %f1;"
    )


@pytest.mark.parametrize("after", ["", "bar.sync 0; st.shared.u32 [%r6], 0;"])
def test_what_lies_in_shared_memory_is_read_from_there_again(rewrite, after):
    module = hoisted_table(after=after)
    assert rewrite(module, "bounds(registers=32)").usage.total_spill_bytes > 0
    remade = rewrite(module, "remat(target=16); bounds(registers=32)")
    assert remade.usage.total_spill_bytes == 0
    assert remade.usage.shared_bytes == 1024


@pytest.mark.parametrize(
    "change",
    [
        {"inside": "bar.sync 0;"},
        {"inside": "st.shared.u32 [%r5], 0;"},
        {"inside": "st.u32 [%rd0], 0;"},
        {"after": "st.shared.u32 [%r6], 0;"},
        {"after": "@%p1 bar.sync 0; atom.shared.add.u32 %r7, [%r6], 1;"},
    ],
)
def test_but_not_if_a_thread_may_write_there_before_the_next_barrier(rewrite, change):
    assert "ld.shared.f32" not in rewrite(hoisted_table(**change), "remat(target=16)").in_loops()
