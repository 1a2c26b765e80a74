"""Each `// code` in these sources is a finding at that line, and there must be no others."""

from itertools import product
from pathlib import Path

import pytest

import regfit

MARKED = Path(__file__).with_name("marked")
# From sm_100 on, nvcc has another optimiser, whose PTX looks quite different.
BUILDS = [
    *product(("arrays", "doubles", "parameters", "routines"), ("sm_80", "sm_120")),
    ("choices", "sm_80"),
]


def marks_in(source):
    lines = enumerate(source.read_text().splitlines(), 1)
    return {(number, code) for number, line in lines for code in line.partition("  // ")[2].split()}


@pytest.mark.parametrize(("name", "arch"), BUILDS)
def test_findings_are_exactly_those_marked(name, arch):
    source = MARKED / f"{name}.cu"
    kernels = regfit.report(source, arch=arch).kernels
    assert {(f.line, f.code) for kernel in kernels for f in kernel.findings} == marks_in(source)
    assert {f.file for kernel in kernels for f in kernel.findings} == {str(source)}
    assert {k.name for k in kernels if not k.findings} == {k.name for k in kernels if "clean" in k.name}
