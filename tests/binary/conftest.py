import functools
from pathlib import Path

import pytest

from regfit.toolchain import assemble, compile_to_ptx, find_tool


@pytest.fixture(scope="session")
def nvdisasm():
    return find_tool("nvdisasm")


@pytest.fixture(scope="session")
def sample(nvcc, ptxas):
    """Assemble one of the files in `kernels`, from PTX for sm_75 unless `virtual` names another."""

    @functools.cache
    def ptx(name, virtual, *flags):
        return compile_to_ptx(nvcc, Path(__file__).parent / "kernels" / name, virtual, flags)

    def build(name, arch, *flags, virtual="sm_75"):
        compiled = ptx(name, virtual, *flags)
        return assemble(ptxas, compiled.ptx, arch, compiled.ptxas_flags)

    return build
