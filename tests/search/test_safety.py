"""What the proof cannot see: where ptxas puts loads and shared variables, and what a launch needs."""

import re
from pathlib import Path

import pytest
from support.kernels import HEADER, entry, loads, loads_then_store, ring, stores
from support.machine import instructions_of
from support.releases import OTHERS

import regfit
from regfit.elf import Elf
from regfit.ptx.reader import read_module
from regfit.search.recipe import Recipe
from regfit.search.variants import Variants
from regfit.toolchain import assemble, compile_to_ptx

EXECUTABLE = 2
N = 52


def mnemonics(cubin):
    return [instruction.opcode for instruction in instructions_of(cubin)]


def loads_before(cubin, mnemonic):
    code = mnemonics(cubin)
    return sum(
        opcode.startswith("LDG") and "16" in opcode
        for opcode in code[: next(n for n, o in enumerate(code) if o.startswith(mnemonic))]
    )


def test_loads_stay_behind_the_wait_for_an_earlier_kernel(nvcc, ptxas, tmp_path):
    path = tmp_path / "k.ptx"
    path.write_text(compile_to_ptx(nvcc, Path(__file__).with_name("dependent_launch.cu"), "sm_90", ()).ptx)
    recipe = "v1: demote(target=30, threads=256, room=37888); fence(spacing=160); bounds(registers=40)"
    capped = assemble(ptxas, Variants(read_module(path), "k").module(Recipe.parse(recipe)).text, "sm_90")
    assert loads_before(assemble(ptxas, path.read_text(), "sm_90").cubin, "ACQBULK") == 0
    assert loads_before(capped.cubin, "ACQBULK") > 0
    assert loads_before(regfit.fit(path, registers=40).cubin, "ACQBULK") == 0
    rules = tmp_path / "regfit.toml"
    rules.write_text(f'[[kernel]]\nmatch = "k"\nrecipe = "{recipe}"\n')
    assert loads_before(regfit.build(path, config=rules, strict=True).cubin, "ACQBULK") == 0


def test_a_load_stays_before_a_store_through_another_pointer(ptx_file, ptxas):
    path = ptx_file(loads_then_store(N))
    capped = assemble(ptxas, path.read_text().replace("\n{\n", "\n.maxnreg 24\n{\n"), "sm_90")
    assert loads_before(capped.cubin, "STG") < N
    result = regfit.fit(path, registers=24, allow_spills=True)
    original = assemble(ptxas, path.read_text(), "sm_90").cubin
    assert loads_before(result.cubin, "STG") in (N, loads_before(original, "STG"))
    assert "plain-loads" in [finding.code for finding in result.kernels[0].findings]


TILE = ".shared .align 128 .b8 tile[1000];\n"
USES_TILE = "st.volatile.shared.u8 [tile], %r0;"


def tile_address(cubin):
    store = next(i for i in instructions_of(cubin) if i.opcode == "STS.U8")
    return int(re.search(r"\[(?:RZ|(0x\w+))\]", store.operands)[1] or "0", 16)


@pytest.mark.parametrize("ptxas_path", [None, *OTHERS])
def test_a_static_tile_keeps_its_address_modulo_1024(ptx_file, ptxas_path, tmp_path):
    header = HEADER.replace("sm_90", "sm_80").replace("8.0", "7.8")
    path = ptx_file(ring(40, USES_TILE), ".maxntid 96", TILE, header=header)
    rules = tmp_path / "regfit.toml"
    recipe = "v1: demote(target=24, threads=96, room=3000); bounds(registers=40, threads=96)"
    rules.write_text(f'[[kernel]]\nmatch = "k"\nrecipe = "{recipe}"\n')
    built = regfit.build(path, config=rules, strict=True, ptxas=ptxas_path)
    assert built.kernels[0].shared_bytes > 2000
    assert tile_address(built.cubin) % 1024 == 0


def test_ptxas_puts_its_own_spills_behind_the_variables(ptx_file, tmp_path):
    path = ptx_file(ring(60, USES_TILE), ".maxntid 96", TILE, header=HEADER.replace("sm_90", "sm_80"))
    rules = tmp_path / "regfit.toml"
    rules.write_text(
        '[[kernel]]\nmatch = "k"\nrecipe = "v1: bounds(registers=48, threads=96); smem-spilling"\n'
    )
    built = regfit.build(path, config=rules, strict=True)
    assert built.kernels[0].shared_bytes > 2000
    assert tile_address(built.cubin) == 0


def test_relocatable_code_that_uses_shared_memory_gets_no_more(ptx_file):
    path = ptx_file(ring(50, USES_TILE), ".maxntid 256", TILE)
    [kernel] = regfit.fit(path, registers=40, allow_spills=True, flags=["-c"]).kernels
    assert kernel.added_shared_bytes == 0
    assert "The link lays out" in kernel.findings[0].message


def test_a_function_of_the_driver_needs_no_link(ptx_file):
    declared = ".extern .func cudaGraphSetConditional(.param .b64 a, .param .b32 b);\n"
    call = """{ .param .b64 a; .param .b32 b; st.param.b64 [a], %rd0; st.param.b32 [b], %r0;
        call cudaGraphSetConditional, (a, b); }"""
    result = regfit.fit(ptx_file(call, before=declared, header=HEADER.replace("8.0", "8.5")), registers=48)
    assert (Elf(result.cubin).type, result.goal_met, result.ptxas_flags) == (EXECUTABLE, True, ())


@pytest.mark.parametrize(
    "rule",
    ["threads = 256\nblocks = 4", 'recipe = "v1: bounds(registers=64, threads=256, blocks=4)"'],
    ids=["budget", "recipe"],
)
def test_a_kernel_without_slots_keeps_every_block_size(ptx_file, tmp_path, rule):
    (tmp_path / "regfit.toml").write_text(f'[[kernel]]\nmatch = "*"\n{rule}\n')
    built = regfit.build(ptx_file(loads(2) + stores(2)), config=tmp_path / "regfit.toml", strict=True)
    assert ".maxnreg" in built.ptx
    assert ".maxntid" not in built.ptx


def test_slots_are_sized_for_the_block_that_the_kernel_declares(ptx_file):
    result = regfit.fit(ptx_file(ring(44), ".maxntid 512"), registers=40, threads=256)
    assert "threads=512" in result.kernels[0].recipe
    assert result.kernels[0].added_shared_bytes
    assert re.findall(r"\.maxntid (\d+)", result.ptx) == ["512"]


def test_more_registers_take_a_block_size(ptx_file):
    path = ptx_file(ring(90), ".maxnreg 64")
    assert regfit.fit(path, registers=128, allow_spills=True).kernels[0].fitted.registers <= 64
    assert regfit.fit(path, registers=128, threads=256).kernels[0].fitted.registers > 90


def test_a_cooperative_kernel_keeps_its_resident_blocks(ptx_file):
    path = ptx_file(ring(60, "mov.u32 %r9, %envreg1; st.global.u32 [%rd0], %r9;"), ".maxnreg 64")
    [kernel] = regfit.fit(path, threads=128, blocks=4, allow_spills=True).kernels
    assert kernel.fitted.blocks_per_sm == kernel.original.blocks_per_sm == 8


@pytest.mark.parametrize(
    ("name", "linkage", "source", "limit"),
    [
        ("_Z4stepPf", ".visible", "", "256"),
        ("_Z4stepPf", "", "", "1024"),
        ("_Z4stepPf", "", ', source = "k.ptx"', "256"),
        ("_Z4stepPf", ".visible", ', source = "other/k.ptx"', "1024"),
        ("_Z4eachIZ4mainEUliE_EvT_", ".visible", ', source = "k.ptx"', "1024"),
    ],
    ids=["one of its name", "static", "static in the same file", "another program's", "lambda"],
)
def test_a_stale_limit_stays_only_with_the_kernel_that_it_was_saved_for(
    tmp_path, name, linkage, source, limit
):
    (tmp_path / "k.ptx").write_text(HEADER + entry(ring(40), name).replace(".visible", linkage))
    found_for = f'found_for = {{ptx = "000000000000", ptxas = "13.0.88"{source}}}'
    rule = f'match = "*"\nregisters = 40\nthreads = 256\nrecipe = "v1: unchanged"\n{found_for}'
    (tmp_path / "regfit.toml").write_text(f"[[kernel]]\n{rule}\n")
    with pytest.warns(regfit.BudgetWarning, match="stale"):
        built = regfit.build(tmp_path / "k.ptx", config=tmp_path / "regfit.toml", strict=True)
    assert re.findall(r"\.maxntid (\d+)", built.ptx) == [limit]


def test_the_block_size_of_a_lambda_is_not_saved(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.ptx").write_text(HEADER + entry(loads(2) + stores(2), "_Z4eachIZ4mainEUliE_EvT_"))
    result = cli("fit", "k.ptx", "--registers=32", "--threads=128", "-o", "out.ptx", "--save")
    assert "Saved no rule" in result.stdout
    assert not (tmp_path / "regfit.toml").exists()
