import importlib.metadata
import pickle
import shutil
from pathlib import Path

import pytest

from regfit.errors import ToolError
from regfit.toolchain import assemble, compile_to_ptx, discovery, find_tool


def announcing(minor):
    return f"echo 'Cuda compilation tools, release 12.{minor}, V12.{minor}.7'"


@pytest.fixture
def no_toolkit(monkeypatch, tmp_path):
    """A machine with a C++ compiler, and no CUDA but the wheels."""
    (tmp_path / "path").mkdir()
    for name in ("gcc", "g++", "rm"):
        (tmp_path / "path" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(discovery, "DEFAULT_TOOLKIT", tmp_path / "default")


def test_each_place_wins_over_the_ones_after_it(no_toolkit, script, monkeypatch, tmp_path):
    places = ["default/bin", "CONDA_PREFIX/bin", "CUDA_PATH/bin", "CUDA_HOME/bin", "path"]
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    for minor, place in enumerate(places):
        path = script(f"{place}/ptxas", announcing(minor))
        tool = find_tool("ptxas")
        assert (tool.path, tool.version, tool.origin) == (path, (12, minor, 7), "toolkit")

    script("mine", announcing(9))
    monkeypatch.chdir(tmp_path)
    tool = find_tool("ptxas", Path("mine"))
    assert (tool.path, tool.origin) == (tmp_path / "mine", "option")
    assert str(tool).startswith(f"ptxas 12.9.7 ({tmp_path / 'mine'}")
    assert pickle.loads(pickle.dumps(tool)) == tool


def test_the_toolkit_of_a_linked_nvcc_is_found(no_toolkit, script, tmp_path):
    (tmp_path / "path" / "nvcc").symlink_to(script("opt/bin/nvcc", announcing(1)))
    beside = script("opt/bin/ptxas", announcing(1))
    assert find_tool("ptxas").path == beside


@pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="nvidia-cuda-nvcc")), reason="needs the `toolkit` extra"
)
def test_the_wheels_alone_compile_and_assemble(no_toolkit, tmp_path):
    nvcc, ptxas = find_tool("nvcc"), find_tool("ptxas")
    assert (nvcc.origin, ptxas.origin) == ("wheel", "wheel")
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k(int* p) { *p = 1; }')
    built = compile_to_ptx(nvcc, tmp_path / "k.cu", "sm_90")
    assert list(assemble(ptxas, built.ptx, built.arch, built.ptxas_flags).kernels) == ["k"]


def test_a_missing_tool_says_how_to_get_one(no_toolkit):
    with pytest.raises(ToolError, match=r'not found.*pip install "\.\[toolkit\]"'):
        find_tool("nvnothing")


def test_a_wrong_override_is_never_replaced_by_another_tool(script, tmp_path, nvcc):
    wrong = {
        tmp_path / "absent": "does not exist",
        tmp_path: "is a folder",
        script("other", "echo hello"): "is not a working ptxas.*hello",
        nvcc.path: "is nvcc, not ptxas",
    }
    for path, cause in wrong.items():
        with pytest.raises(ToolError, match=cause):
            find_tool("ptxas", path)
