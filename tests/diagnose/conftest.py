import pytest

import regfit
from regfit.toolchain import run_tool

RELAX = """
extern "C" __global__ void {attribute} relax(float *data, int steps) {{
  {prologue}
  float v[{values}];
#pragma unroll
  for (int i = 0; i < {values}; ++i) v[i] = data[i * 1024 + threadIdx.x];
#pragma unroll 1
  for (int s = 0; s < steps; ++s) {{
#pragma unroll
    for (int i = 0; i < {values}; ++i) v[i] = fmaf(v[i], v[(i + 1) % {values}], 0.5f);
  }}
#pragma unroll
  for (int i = 0; i < {values}; ++i) data[i * 1024 + threadIdx.x] = v[i];
}}
"""


@pytest.fixture
def source(tmp_path):
    def write(text, name="kernel.cu"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def relax(source):
    """A kernel that keeps so many values through a loop, and needs about seven registers more."""
    return lambda values, attribute="", prologue="": source(RELAX.format(**locals()))


@pytest.fixture
def judge():
    """The one kernel of a report, and its findings by code."""

    def run(*inputs, arch="sm_80", **options):
        [kernel] = regfit.report(*inputs, arch=arch, **options).kernels
        return kernel, {finding.code: finding for finding in kernel.findings}

    return run


@pytest.fixture
def built(nvcc, tmp_path):
    """Run nvcc as a user would: `built("k.cubin", source, "-cubin")` gives the output and the log."""

    def run(name, *arguments):
        result = run_tool([nvcc.path, *map(str, arguments), "-o", str(tmp_path / name)])
        return tmp_path / name, result.stdout + result.stderr

    return run
