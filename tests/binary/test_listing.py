from pathlib import Path

import pytest
from support.life_ranges import life_ranges

from regfit.binary import Listing, registers_in
from regfit.binary.listing import read_listings
from regfit.binary.sass import read_sections
from regfit.toolchain import compile_to_ptx


def listing_of(code, *, is_kernel=True):
    """A listing from instructions and labels, written as nvdisasm prints them."""
    lines = ["\t.section\t.text.k,", '.other k,@"STO_CUDA_ENTRY"' if is_kernel else "", "k:"]
    for number, line in enumerate(map(str.strip, code.strip().splitlines())):
        lines.append(line if line.endswith(":") else f"  /*{16 * number:04x}*/ {line} ;")
    (section,) = read_sections("\n".join(lines), 90, {})
    return Listing(section)


def live(listing):
    """Without the stack pointer."""
    return [registers_in(mask & ~2) for mask in listing.live]


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a", "sm_120"])
def test_operands_and_liveness_agree_with_nvdisasm(sample, nvdisasm, tmp_path, arch):
    assembly = sample("operands.cu", arch, virtual=arch)
    (tmp_path / "k.cubin").write_bytes(assembly.cubin)
    theirs = life_ranges(nvdisasm, tmp_path / "k.cubin")
    listings = list(read_listings(nvdisasm, assembly.cubin, assembly.kernels))
    assert len(listings) == len(assembly.kernels)
    for listing in listings:
        assert not listing.unknown_opcodes
        assert listing.allocated + 2 == assembly.kernels[listing.name].registers
        is_predicated = any(each.guard and each.writes for each in listing.instructions)
        for instruction, mask in zip(listing.instructions, listing.live, strict=True):
            row = theirs[listing.name][instruction.offset]
            assert (instruction.text, instruction.writes) == (instruction.text, row.writes)
            assert instruction.reads | row.writes == row.reads | row.writes, instruction.text
            ours = mask | instruction.reads
            assert ours & ~row.marked & ~2 == 0, instruction.text
            assert is_predicated or ours == row.marked | 2, instruction.text


def test_a_guarded_value_starts_at_its_guarded_write():
    listing = listing_of("""
        MOV R4, 0x1
        STS [RZ], R4
        NOP
        @P0 LDS R4, [RZ]
        @P0 STS [RZ], R4
        EXIT""")
    assert live(listing) == [[4], [], [], [4], [], []]


@pytest.mark.parametrize(
    ("between", "old_value_lives"),
    [
        ("NOP", True),
        ("@!P0 MOV R4, 0x3", False),
        ("@!P1 MOV R4, 0x3", True),
        ("ISETP.NE.AND P0, PT, RZ, UR4, PT\n@!P0 MOV R4, 0x3", True),
        ("@!P0 EXIT", False),
    ],
)
def test_a_guarded_write_ends_a_life_only_with_its_opposite(between, old_value_lives):
    listing = listing_of(f"MOV R4, 0x1\nNOP\n@P0 MOV R4, 0x2\n{between}\nSTS [RZ], R4\nEXIT")
    assert live(listing)[1] == ([4] if old_value_lives else [])


@pytest.mark.parametrize(
    "leave",
    ["@P0 BRA `(.L_end)", "@P0 CALL.REL.NOINC `(.L_end)", "BRA.U UP0, `(.L_end)", "BRA.DIV UR4, `(.L_end)"],
)
def test_values_live_around_a_loop_and_past_it(leave):
    listing = listing_of(f"""
        MOV R2, 0x1
        MOV R3, 0x2
        .L_loop:
        STS [RZ], R2
        {leave}
        BRA `(.L_loop)
        .L_end:
        STS [RZ], R3
        EXIT
        .L_self:
        BRA `(.L_self)
        NOP""")
    assert live(listing) == [[2], [2, 3], [2, 3], [2, 3], [2, 3], [], []]


def test_a_jump_table():
    listing = listing_of("""
        MOV R2, 0x1
        MOV R3, 0x2
        LDC.64 R4, c[0x2][0x0]
        BRX R4 -0x40 (*"BRANCH_TARGETS .L_a,.L_b"*)
        .L_a:
        STS [RZ], R2
        EXIT
        .L_b:
        STS [RZ], R3
        EXIT""")
    assert live(listing)[2:5] == [[2, 3, 4, 5], [2, 3], []]


def test_a_helper_counts_what_its_caller_keeps():
    listing = listing_of("""
        LDS R10, [RZ]
        LDS R0, [RZ]
        MOV R4, 0x40
        CALL.REL.NOINC `($__internal_0_$__cuda_root)
        STS [R10], R5
        EXIT
        $__internal_0_$__cuda_root:
        MUFU.RSQ R5, R0
        MOV R2, R4
        MOV R3, RZ
        RET.REL.NODEC R2 `(k)""")
    assert live(listing) == [
        *([10], [0, 10], [0, 4, 10], [5, 10], [], []),
        *([4, 5, 10], [2, 5, 10], [2, 3, 5, 10], [5, 10]),
    ]
    assert (listing.peak, listing.call_site(8), listing.call_site(2)) == (8, 3, None)
    assert listing.instructions[8].routine == listing.instructions[3].target == "__cuda_root"
    assert listing.values(8)[-1] == ((10,), "address", (0,), 4)
    assert listing.holes(8) == [0, 4, 6, 7, 8, 9]


def test_a_call_by_the_convention_takes_arguments_and_gives_results():
    listing = listing_of("""
        MOV R16, 0x1
        MOV R4, 0x2
        MOV R5, 0x3
        LEPC R20, `(.L_back)
        CALL.ABS.NOINC `(elsewhere)
        .L_back:
        STS [R16], R4
        EXIT""")
    assert live(listing)[3:5] == [[4, 5, 16, 20, 21], [4, 16]]


def test_a_function_has_arguments_and_a_result():
    listing = listing_of("NOP\nFADD R4, R4, R5\nNOP\nRET.ABS.NODEC R20 0x0", is_kernel=False)
    assert live(listing)[:3] == [[4, 5, 20, 21], [4, 20, 21], [4, 20, 21]]
    assert listing.values(0)[1] == ((4,), "computed", (), 1)


def test_values_by_kind():
    listing = listing_of("""
        S2R R0, SR_TID.X
        LDC.64 R2, c[0x0][0x210]
        IMAD.WIDE R2, R0, 0x4, R2
        LDG.E.64 R4, desc[UR4][R2.64]
        MOV R6, 0x40400000
        MOV R7, RZ
        FMUL R8, R4, R5
        .L_loop:
        FFMA R7, R4, R6, R7
        FFMA R7, R5, R8, R7
        @P0 BRA `(.L_loop)
        STG.E desc[UR4][R2.64], R7
        STS [RZ], R0
        EXIT""")
    assert listing.values(6) == [
        ((0,), "index", (0,), 11),
        ((1,), "stack-pointer", (), None),
        ((2, 3), "address", (2,), 10),
        ((4, 5), "loaded", (3,), 8),
        ((6,), "constant", (4,), 7),
        ((7,), "accumulator", (5,), 7),
        ((8,), "computed", (6,), 8),
    ]
    assert listing.values(7)[5] == ((7,), "accumulator", (7,), 8)


def test_an_opcode_that_is_not_known_is_named():
    assert listing_of("NOVEL.128 R4, R8\nEXIT").unknown_opcodes == {"NOVEL"}


def test_lines_and_spill_marks(sample, nvcc, nvdisasm):
    assembly = sample("calls.cu", "sm_90", "-lineinfo")
    (listing,) = read_listings(nvdisasm, assembly.cubin, {"spills"})
    path = Path(__file__).parent / "kernels" / "calls.cu"
    source = path.read_text().splitlines()
    ptx = compile_to_ptx(nvcc, path, "sm_75", ["-lineinfo"]).ptx.splitlines()

    product = next(each for each in listing.instructions if each.mnemonic == "DFMA")
    inner, outer = product.source
    assert "a[i] * a[" in source[inner.line - 1]
    assert "spills(" in source[outer.line - 1]
    assert Path(outer.file) == path
    assert "fma.rn.f64" in ptx[product.ptx_line - 1]

    stored = sum(4 * (each.reads & ~2).bit_count() for each in listing.instructions if each.spill == "store")
    assert stored == assembly.kernels["spills"].spill_store_bytes
    for index in range(0, len(listing.live), 25):
        held = [register for value in listing.values(index) for register in value.registers]
        assert held == registers_in(listing.live[index])
