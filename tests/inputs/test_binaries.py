import io
import json
import shutil
import struct
import sys
import zipfile

import pytest

from regfit.binary import containers
from regfit.errors import InputError
from regfit.inputs import Options, listings, load, rebuild, rebuild_ptx

PLAIN = "plain-with-a-long-name.o"


def wheel(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def load_bytes(folder, data, name="input"):
    (folder / name).write_bytes(data)
    return load([folder / name])


@pytest.mark.parametrize("name", ["raw.fatbin", "lz4.fatbin", PLAIN])
def test_containers_give_what_the_cubin_does(built, name):
    (alone,) = load([built / "plain.cubin"]).builds
    first, second = load([built / name]).builds
    assert (first.arch, second.arch) == ("sm_80", "sm_90a")
    assert first.kernels == alone.kernels
    assert ".entry scale" in first.ptx[0].read()
    assert len(list(listings(second))) == 2


@pytest.mark.parametrize(
    ("wanted", "shown", "note"),
    [("sm_90", "sm_90a", None), ("sm_86", "sm_80", "it runs there"), ("sm_120", "sm_120", "assembled it")],
)
def test_the_architecture_is_chosen_as_the_driver_would(built, wanted, shown, note):
    loaded = load([built / PLAIN], Options(wanted))
    assert [build.arch for build in loaded.builds] == [shown]
    assert [note in each for each in loaded.notes] == ([True] if note else [])


@pytest.mark.parametrize(("name", "archs"), [(PLAIN, "sm_80, sm_90a"), ("plain.cubin", "sm_80")])
def test_a_missing_architecture_is_an_error(built, name, archs):
    with pytest.raises(InputError, match=f"no code for sm_75, only for {archs}$"):
        load([built / name], Options("sm_75"))


def test_embedded_ptx_is_assembled_with_its_flags(built):
    (build,) = load([built / "ptx-only.fatbin"]).builds
    assert (build.arch, build.ptxas_flags) == ("sm_80", ("-maxrregcount=32",))
    assert rebuild_ptx(build, flags=[]).ptxas_flags == ()
    with pytest.raises(InputError, match="built already"):
        rebuild(build)


def test_an_archive_names_its_members(built):
    builds = load([built / "libboth.a"], Options("sm_80")).builds
    assert [(build.member, build.linkage) for build in builds] == [
        (PLAIN, "whole-program"),
        ("caller.o", "relocatable"),
    ]
    assert builds[1].kernels[0].undefined_callees[0].name == "heavy"


def test_a_linked_library_gives_each_kernel_once(built):
    (build,) = load([built / "librdc.so"]).builds
    (kernel,) = build.kernels
    assert (build.linkage, len(build.ptx)) == ("linked", 2)
    assert kernel.registers == kernel.callees[0].registers > kernel.registers_before_link


def test_a_large_file_is_mapped(built, monkeypatch):
    expected = load([built / "libboth.a"]).builds
    monkeypatch.setattr(containers, "_SMALLEST_MAPPED", 1)
    mapped = load([built / "libboth.a"]).builds
    assert mapped == expected
    assert mapped[0].read_cubin() == expected[0].read_cubin()


def test_a_wheel(built, tmp_path):
    files = {
        "demo/__init__.py": b"",
        "demo/librdc.so": (built / "librdc.so").read_bytes(),
        "demo/k.cubin": (built / "plain.cubin").read_bytes(),
        "demo/k.ptx": (built / "module.ptx").read_bytes(),
        "demo/jit.ptx": (built / "module.ptx").read_bytes(),
        "demo/weights.npz": wheel({"a": b"1"}, zipfile.ZIP_BZIP2),
    }
    builds = load_bytes(tmp_path, wheel(files), "demo.whl").builds
    assert [build.member.partition(":")[0] for build in builds] == [
        "demo/librdc.so",
        "demo/k.cubin",
        "demo/jit.ptx",
    ]


def test_a_windows_library_is_searched(built, tmp_path):
    fatbin = (built / "lz4.fatbin").read_bytes()
    builds = load_bytes(tmp_path, b"MZ" + fatbin[:8] + b"\xff" * 99 + fatbin + bytes(7), "k.dll").builds
    assert [build.arch for build in builds] == ["sm_80", "sm_90a"]


def test_a_triton_cache(built, tmp_path):
    entry = tmp_path / "5XQ"
    entry.mkdir()
    shutil.copy(built / "plain.cubin", entry / "k.cubin")
    shutil.copy(built / "module.ptx", entry / "k.ptx")
    (entry / "k.json").write_text(json.dumps({"num_warps": 4, "shared": 4096}))
    (entry / "__grp__k.json").write_text("{}")
    (entry / "again.cubin").symlink_to("k.cubin")
    (entry / "unused.cu").write_text("nonsense")
    (build,) = load([tmp_path]).builds
    assert {(kernel.threads, kernel.dynamic_shared_bytes) for kernel in build.kernels} == {(128, 4096)}
    assert ".entry scale" in build.ptx[0].read()


@pytest.mark.parametrize("name", ["plain.cubin", "module.ptx"])
def test_standard_input(built, monkeypatch, name):
    with (built / name).open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        (build,) = load(["-"]).builds
    assert (build.input, len(build.kernels)) == ("<stdin>", 2)


def test_an_input_without_kernels_is_an_error_only_if_all_are(built, tmp_path):
    with pytest.raises(InputError, match=r"callee\.o: holds no GPU kernels"):
        load([built / "callee.o"])
    with pytest.raises(InputError, match="holds no built GPU kernels"):
        load([tmp_path])
    with pytest.raises(InputError, match="No such file"):
        load([built / "plain.cubin", tmp_path / "missing"])
    loaded = load([built / "callee.o", built / "plain.cubin"], Options(flags=("-O3",)))
    assert len(loaded.builds) == 1
    assert [note.rpartition(": ")[2] for note in loaded.notes] == [
        "holds no GPU kernels",
        "every input was built already",
    ]


def test_nesting_is_limited(built, tmp_path):
    data = (built / "plain.cubin").read_bytes()
    for _ in range(containers.MAX_NESTING):
        data = wheel({"inner.whl": data})
    assert len(load_bytes(tmp_path, data).builds) == 1
    with pytest.raises(InputError, match="deeper than the limit"):
        load_bytes(tmp_path, wheel({"inner.whl": data}))


def test_expansion_is_limited_before_it_starts(built, tmp_path):
    data = bytearray(wheel({"lib.so": b"\x7fELF"}))
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, 3 << 30)
    with pytest.raises(InputError, match="would expand to more than"):
        load_bytes(tmp_path, data)
    data = bytearray((built / "lz4.fatbin").read_bytes())
    struct.pack_into("<Q", data, 16 + 56, 1 << 40)
    with pytest.raises(InputError, match="larger than the limit"):
        load_bytes(tmp_path, data)


@pytest.mark.parametrize(("head", "size"), [(b"\x7fELF", containers.MAX_FILE_BYTES), (b"text", 256 << 20)])
def test_size_is_limited(tmp_path, head, size):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(head)
        file.truncate(size + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        load([tmp_path / "sparse"])
