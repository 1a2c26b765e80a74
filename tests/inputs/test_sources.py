from pathlib import Path

import pytest

from regfit.errors import InputError
from regfit.hardware import Bounds
from regfit.inputs import Options, listings, load, rebuild, rebuild_ptx
from regfit.toolchain import CompileError

HUNGRY = Path(__file__).parents[1] / "data" / "precedence.ptx"
RDC = Options("sm_80", ("-rdc=true",))


@pytest.fixture(scope="module")
def linked(sources):
    (build,) = load([sources / "callee.cu", sources / "caller.cu"], RDC).builds
    return build


def test_each_architecture_of_the_flags_is_built(sources):
    flags = ("-gencode=arch=compute_80,code=sm_86", "-gencode=arch=compute_90,code=sm_90", "-Xptxas", "-O2")
    builds = load([sources / "plain.cu"], Options(flags=flags)).builds
    assert [(build.arch, build.linkage, build.ptxas_flags) for build in builds] == [
        ("sm_86", "whole-program", ("-O2",)),
        ("sm_90", "whole-program", ("-O2",)),
    ]
    assert {kernel.demangled for kernel in builds[0].kernels} == {"scale", "demo::fill(int*)"}
    assert builds[0].kernel("scale").bounds == Bounds(maxntid=128, minnctapersm=2)
    (listing,) = listings(builds[0], ["scale"])
    assert listing.instructions[listing.peak].source == ((str(sources / "plain.cu"), 2),)


def test_a_link_raises_the_count_to_the_callees(linked, sources):
    (kernel,) = linked.kernels
    (callee,) = kernel.callees
    assert (linked.linkage, linked.input, len(linked.ptx)) == ("linked", str(sources / "caller.cu"), 2)
    assert kernel.registers == callee.registers > 64 > kernel.registers_before_link
    assert [listing.name for listing in listings(linked, [callee.symbol])] == ["heavy"]


def test_link_time_optimisation_inlines_the_callee(linked):
    build = rebuild(linked, linkage="lto")
    assert (build.linkage, build.kernels[0].callees) == ("lto", ())
    assert build.kernels[0].registers < 24


def test_a_callee_in_no_file_leaves_the_kernel_unlinked(sources):
    loaded = load([sources / "caller.cu"], RDC)
    (build,) = loaded.builds
    assert (build.linkage, build.failure) == ("relocatable", None)
    assert [callee.name for callee in build.kernels[0].undefined_callees] == ["heavy"]
    assert "Unresolved extern" in rebuild(build, linkage="whole-program").failure.message


def test_a_failed_link_keeps_the_counts(linked):
    build = rebuild(linked, flags=["-rdc=true", "-DBOUNDS=__maxnreg__(64)"])
    assert build.failure.tool == "nvlink"
    assert "max regcount of 64" in build.failure.message
    assert build.kernels[0].callees[0].registers == linked.kernels[0].registers
    assert list(listings(build)) == []


def test_one_module_of_a_link_is_assembled_again(linked):
    capped = rebuild_ptx(linked, flags=["-c", "--maxrregcount=40"], unit=0)
    (kernel,) = capped.kernels
    assert (capped.linkage, kernel.registers) == ("linked", 40)
    assert kernel.callees[0].spill_store_bytes > 0 == kernel.spill_store_bytes


def test_link_flags_reach_nvlink(linked):
    assert "no-such" in rebuild(linked, link_flags=["-Xnvlink", "--no-such"]).failure.message
    with pytest.raises(InputError, match="rejects the link flags"):
        rebuild(linked, link_flags=["--no-such"])


def test_ptx_with_undefined_calls_is_assembled_as_relocatable(linked, tmp_path):
    (tmp_path / "caller.ptx").write_text(linked.ptx[1].read())
    (build,) = load([tmp_path / "caller.ptx"]).builds
    assert (build.arch, build.linkage, build.ptxas_flags) == ("sm_80", "relocatable", ("-c",))


def test_ptx_takes_ptxas_flags():
    (build,) = load([HUNGRY], Options(flags=("-arch=sm_86", "--maxrregcount=40"))).builds
    assert (build.arch, build.kernels[0].registers) == ("sm_86", 40)
    assert build.kernels[0].spill_store_bytes > 0
    assert rebuild(build, flags=[]).kernels[0].spill_store_bytes == 0
    (listing,) = listings(build)
    load_line = next(each.ptx_line for each in listing.instructions if each.mnemonic == "LDG")
    assert "ld." in HUNGRY.read_text().splitlines()[load_line - 1]


def test_a_rejection_by_ptxas_is_kept(tmp_path):
    (tmp_path / "bad.ptx").write_text(".version 8.0\n.target sm_80\n.entry k() {\n  nonsense;\n}\n")
    (build,) = load([tmp_path / "bad.ptx"]).builds
    assert (build.failure.tool, build.failure.line, build.kernels) == ("ptxas", 4, ())
    assert build.diagnostics[0].severity == "error"


def test_an_error_in_the_source_is_raised(tmp_path):
    (tmp_path / "bad.cu").write_text("\n__global__ void k() { nonsense; }\n")
    with pytest.raises(CompileError, match=r"bad\.cu:2: .*nonsense"):
        load([tmp_path / "bad.cu"], Options("sm_80"))


def test_source_without_a_kernel_is_an_error(sources):
    with pytest.raises(InputError, match=r"callee\.cu: holds no GPU kernels"):
        load([sources / "callee.cu"], Options("sm_80"))
