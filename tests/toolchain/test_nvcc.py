import io
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from regfit.errors import InputError, ToolError
from regfit.toolchain import CompileError, assemble, compile_to_ptx, nvcc_architectures
from regfit.toolchain.nvcc_flags import NvccFlags, sort_flags

TWO_GPUS = ["-gencode", "arch=compute_80,code=[sm_86,compute_80]", "-gencode=arch=compute_90,code=sm_90"]


@pytest.fixture
def source(tmp_path, monkeypatch):
    folder = tmp_path / "my é, dir"
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("-k é.cu").write_text('extern "C" __global__ void k(float* p) { p[0] = p[1] * p[2] + p[3]; }\n')
    return Path("-k é.cu")


def machine_code(cubin):
    return ELFFile(io.BytesIO(cubin)).get_section_by_name(".text.k").data()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ""),
        ("-dc -G", "--compile-only -g --dont-merge-basicblocks --return-at-end"),
        (
            "-lineinfo -maxrregcount 40 -Xptxas -O1,-c --fmad=false",
            "-O1 -c --fmad false -maxrregcount=40 --generate-line-info",
        ),
    ],
)
def test_ptx_and_flags_give_nvccs_own_code(nvcc, ptxas, source, flags, expected):
    built = compile_to_ptx(nvcc, source, "9.0", flags.split())
    assert built.arch == "sm_90"
    assert sorted(built.ptxas_flags) == sorted(expected.split())
    assert list(Path().iterdir()) == [source]
    subprocess.run([nvcc.path, "-cubin", "-arch=sm_90", *flags.split(), f"./{source}", "-o", "k"], check=True)
    ours = assemble(ptxas, built.ptx, built.arch, built.ptxas_flags)
    assert machine_code(ours.cubin) == machine_code(Path("k").read_bytes())


@pytest.mark.parametrize(
    ("arch", "flags", "real", "target"),
    [
        (None, ["-arch", "sm_90a"], "sm_90a", "sm_90a"),
        (None, ["-arch=compute_80"], "sm_80", "sm_80"),
        ("sm_90", ["-arch=compute_80"], "sm_90", "sm_80"),
        ("sm_86", [*TWO_GPUS, "-c", "-o", "k.o", "-MD", "-MF", "k.d", "-x", "cu"], "sm_86", "sm_80"),
    ],
)
def test_the_architecture_may_come_from_the_flags(nvcc, source, arch, flags, real, target):
    built = compile_to_ptx(nvcc, source, arch, flags)
    assert built.arch == real
    assert f".target {target}\n" in built.ptx
    assert list(Path().iterdir()) == [source]


def test_listing_architectures(nvcc, source):
    assert nvcc_architectures(nvcc, source, TWO_GPUS) == ["sm_86", "sm_90"]
    assert len(nvcc_architectures(nvcc, source)) == 1


@pytest.mark.parametrize(
    ("arch", "flags", "message"),
    [
        (None, TWO_GPUS, "sm_86, sm_90; choose one with --arch"),
        ("sm_90", ["-arch=sm_80"], "--arch is sm_90, but the nvcc flags build for sm_80"),
        ("sm_90", ["-dlto", "-dc"], "link-time optimisation"),
        (None, ["-gencode=arch=compute_90,code=lto_90", "-dc"], "link-time optimisation"),
        ("sm_90", ["--no-such-flag"], "Unknown option '--no-such-flag'"),
        ("sm_21", [], "Unsupported gpu architecture"),
        ("sm_90", ["-arch"], "needs a value"),
        ("sm_90", ["-optf", "absent"], "absent: cannot be read"),
    ],
)
def test_unusable_flags(nvcc, source, arch, flags, message):
    with pytest.raises(InputError, match=message):
        compile_to_ptx(nvcc, source, arch, flags)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("\n__device__ int f() { return missing; }", '"missing" is undefined'),
        ('\n#include "absent.h"', "absent.h"),
        ("\n#error stop \x1b[2J", r"stop \\x1b"),
    ],
)
def test_a_compile_error_has_file_and_line(nvcc, source, header, message):
    Path("inc").mkdir()
    Path("inc/my (1).h").write_text(header)
    source.write_text("#include <my (1).h>\n")
    with pytest.raises(CompileError, match=message) as caught:
        compile_to_ptx(nvcc, source, "sm_90", ["-Iinc"])
    assert (caught.value.file, caught.value.line) == ("inc/my (1).h", 2)


def test_a_missing_host_compiler(nvcc, source):
    with pytest.raises(ToolError, match=r"needs a C\+\+ compiler"):
        compile_to_ptx(nvcc, source, "sm_90", ["-ccbin", "no-such-compiler"])


def test_unusable_sources(nvcc, source):
    with pytest.raises(InputError, match=r"absent\.cu: cannot be read"):
        compile_to_ptx(nvcc, Path("absent.cu"), "sm_90")
    with pytest.raises(InputError, match=r"'\$' in its path"):
        compile_to_ptx(nvcc, source.rename("price$list.cu"), "sm_90")


def test_options_files_and_variables_are_sorted_too(tmp_path, monkeypatch):
    (tmp_path / "flags.rsp").write_bytes(b'\xef\xbb\xbf-I"my dir"\r\n-dc -o k.o\r\n')
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-arch=sm_80")
    assert sort_flags(["--options-file", str(tmp_path / "flags.rsp"), "-Xcompiler", "-c"]) == NvccFlags(
        code=("-Imy dir", "-rdc=true", "-Xcompiler", "-c"), targets=("-arch", "sm_80")
    )


@pytest.mark.parametrize(
    "command", [["report"], ["report", "--", "-dlto"], ["fit", "--registers=32", "-o", "out.ptx"]]
)
def test_rejected_inline_ptx_names_no_scratch_file(command, source, cli):
    source.write_text('__global__ void k() { asm volatile("nonsense;"); }')
    result = cli(command[0], source.resolve(), "--arch=sm_90", *command[1:])
    assert result.returncode == 2
    assert "nonsense" in result.stderr
    assert "regfit-" not in result.stderr


def test_inline_ptx_that_the_target_lacks_gets_its_finding(source, cli):
    source.write_text('__global__ void k() {\n asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");\n}')
    result = cli("report", source.resolve(), "--arch=sm_90")
    assert result.returncode == 1
    assert "setmaxnreg-rejected" in result.stdout
    assert f"{source}:2" in result.stdout
