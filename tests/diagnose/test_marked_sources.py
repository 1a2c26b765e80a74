"""Each `// code` in these sources is a finding at that line, and there must be no others."""

import re
from pathlib import Path

import pytest

import regfit

SOURCES = sorted(Path(__file__).with_name("marked").glob("*.cu"))


def marks_in(source):
    lines = enumerate(source.read_text().splitlines(), 1)
    return {(number, match[1]) for number, line in lines if (match := re.search(r"  // ([a-z-]+)$", line))}


# From sm_100 on, nvcc has another optimiser, whose PTX looks quite different.
@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_findings_are_exactly_those_marked(source, arch):
    kernels = regfit.report(source, arch=arch).kernels
    assert {(f.line, f.code) for kernel in kernels for f in kernel.findings} == marks_in(source)
    assert {f.file for kernel in kernels for f in kernel.findings} == {str(source)}
    assert {k.name for k in kernels if not k.findings} == {k.name for k in kernels if "clean" in k.name}
