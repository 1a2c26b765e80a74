"""The causes that `diff` gives, with the real compilers."""

from pathlib import Path

import pytest
from support.kernels import HEADER, entry, ring

import regfit
from regfit.toolchain import run_tool

CASES = Path(__file__).parents[1] / "cases"
VARIATIONS = Path(__file__).with_name("variations.cu")
OLD_PTXAS = next((Path(__file__).parents[2] / "build/ptxas/12.4").glob("nvidia/*/bin/ptxas"), None)
SHAPES = {"unrolling", "larger-tile", "read-only-loads", "fences-removed", "asserts-removed", "call-removed"}
EXPECTED = {
    "partial": "unrolling",
    "copy": "read-only-loads",
    "tile": "larger-tile",
    "ldg": "read-only-loads",
    "guard": "fences-removed",
    "talk": "new-call",
    "staged": "shared-memory",
}


def twins(case, old="fixed.cu", new="kernel.cu", **options):
    (kernel,) = regfit.diff(CASES / case / old, CASES / case / new, **options).kernels
    return kernel, {cause.code: cause for cause in kernel.causes}


def test_over_unrolling():
    kernel, causes = twins("over-unrolling", arch="sm_80")
    assert list(causes) == ["unrolling", "hoisting", "live-values", "step-lost"]
    assert causes["unrolling"].line == 6
    assert "81 registers of loop-invariant values through the loop on line 4" in causes["hoisting"].message
    assert "A cap alone would spill" in causes["step-lost"].fix
    assert [line.line for line in kernel.lines] == [4, 9]
    (edit,) = kernel.edits
    assert (edit.line, edit.removed, edit.added) == (5, ("#pragma unroll 1",), ("#pragma unroll",))


def test_an_improvement_is_explained_and_needs_no_fix():
    kernel, causes = twins("over-unrolling", "kernel.cu", "fixed.cu", arch="sm_80")
    assert kernel.status == "better"
    assert "unrolled in full in the old build only" in causes["unrolling"].message
    assert not any(cause.fix for cause in kernel.causes)


def test_restrict_in_a_file_whose_lines_have_moved(tmp_path):
    case = CASES / "restrict-raises-registers"
    (tmp_path / "k.cu").write_text("// A comment.\n" * 10 + (case / "kernel.cu").read_text())
    (kernel,) = regfit.diff(case / "fixed.cu", tmp_path / "k.cu", arch="sm_80", rebuild=False).kernels
    assert [(c.code, c.line) for c in kernel.causes] == [
        ("read-only-loads", 16),
        ("hoisting", 16),
        ("live-values", 16),
    ]
    assert all(line.old_live is not None for line in kernel.lines)
    assert "__restrict__" in kernel.edits[0].added[-1]


def test_ndebug_is_singled_out_among_the_flags():
    flags = ["-DNDEBUG", "-DUNUSED"]
    kernel, causes = twins("ndebug-raises-registers", "kernel.cu", arch="sm_86", new_flags=flags)
    assert causes["flags"].message == (
        f"The new build adds `-DNDEBUG` and `-DUNUSED`. Without `-DNDEBUG`: {kernel.old.registers} "
        "registers, no spills."
    )
    assert causes["asserts-removed"].line == 9
    assert "it is ptxas that starts this work earlier" in causes["live-values"].message


@pytest.mark.skipif(OLD_PTXAS is None, reason="no other ptxas: run scripts/other-ptxas")
def test_another_ptxas():
    options = {"arch": "sm_90", "threads": 256, "old_ptxas": OLD_PTXAS}
    kernel, causes = twins("ptxas-version-regression", "kernel.ptx", "kernel.ptx", **options)
    assert (kernel.old_occupancy.blocks_per_sm, kernel.new_occupancy.blocks_per_sm) == (6, 5)
    assert "from 12.4.131 to" in causes["ptxas-version"].message
    assert "PTX and the flags are the same" in causes["ptxas-version"].message
    assert "`.maxnreg 40`: 40 registers, no spills" in causes["step-lost"].fix
    _, causes = twins("ptxas-version-regression", "kernel.ptx", "kernel.ptx", new_flags=["-O2"], **options)
    assert "The new build with the old ptxas: " in causes["ptxas-version"].message


@pytest.mark.parametrize(
    ("case", "code"),
    [
        ("kernel-name-changes-allocation", "kernel-name"),
        ("min-blocks-one-inflates", "bounds"),
        ("double-literals", "double-in-float"),
    ],
)
def test_other_causes_are_not_taken_for_unrolling(case, code):
    _, causes = twins(case, arch="sm_80", rebuild=False)
    assert code in causes
    assert not SHAPES & causes.keys()


@pytest.fixture(scope="module", params=["source", "cubin"])
def variations(request, nvcc, tmp_path_factory):
    if request.param == "source":
        return regfit.diff(VARIATIONS, VARIATIONS, arch="sm_86", new_flags=["-DNEW"], rebuild=False)
    cubins = [tmp_path_factory.mktemp("cubins") / "k.cubin" for _ in range(2)]
    for cubin, flag in zip(cubins, ("-DOLD", "-DNEW"), strict=True):
        run_tool([nvcc.path, "-arch=sm_86", "-cubin", flag, VARIATIONS, "-o", cubin], timeout=120)
    return regfit.diff(*cubins)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_variation_gets_its_own_cause_and_no_other(variations, name):
    (kernel,) = (each for each in variations.kernels if each.name.startswith(f"{name}("))
    codes = {cause.code for cause in kernel.causes}
    assert EXPECTED[name] in codes
    assert codes & SHAPES <= {EXPECTED[name]}
    assert "hoisting" not in codes


def test_ptxas_flags_and_architectures(tmp_path):
    path = tmp_path / "k.ptx"
    path.write_text(HEADER.replace("sm_90", "sm_80") + entry(ring(60)))
    assert [kernel.status for kernel in regfit.diff(path, path).kernels] == ["same"]
    (capped,) = regfit.diff(path, path, new_flags=["--maxrregcount", "32"]).kernels
    assert [cause.code for cause in capped.causes] == ["limit", "flags", "spills"]
    assert capped.causes[1].message == "The new build adds `--maxrregcount 32`."
    path.write_text(HEADER.replace("sm_90", "sm_80") + entry(ring(4)))
    moved = regfit.diff(path, path, new_flags=["-arch=sm_86"])
    assert moved.notes == ("code for sm_86 is compared with code for sm_80",)
    assert moved.kernels[0].causes[0].message == "The architecture went from sm_80 to sm_86."
