"""What must hold on every supported ptxas. `scripts/other-ptxas` fetches the other releases."""

import pytest
from support.kernels import lines, ring
from support.releases import OLD_HEADER, on_every_release

import regfit
from regfit.ptx.reader import read_module
from regfit.search.recipe import Recipe
from regfit.search.variants import Variants
from regfit.toolchain import assemble, find_tool

pytestmark = on_every_release


@pytest.mark.parametrize("directives", ["", ".maxntid 128", ".reqntid 128 .minnctapersm 2", ".maxnreg 200"])
def test_the_cap_holds(directives, release, ptx_file):
    path = ptx_file(ring(40), directives, header=OLD_HEADER)
    options = {"use_shared": False, "allow_spills": True, "flags": ["--maxrregcount=128"]}
    (kernel,) = regfit.fit(path, registers=40, ptxas=release, **options).kernels
    assert kernel.fitted.registers == 40 < kernel.original.registers


def test_demotion_needs_no_help_from_ptxas(release, ptx_file):
    result = regfit.fit(ptx_file(ring(90), header=OLD_HEADER), threads=128, blocks=8, ptxas=release)
    assert result.goal_met
    assert "demote" in result.kernels[0].recipe
    assert str(release) in result.tools[0]


def test_wide_constant_factors_do_not_pile_up_on_maxwell(release, ptx_file):
    if release.parents[3].name >= "13":
        pytest.skip("this ptxas does not build for sm_52")
    factors = range(2654435761, 2654435761 + 40 * 77777, 77777)
    row = "".join(f"mad.lo.u32 %r1, %r1, {k}, %r2; mad.hi.u32 %r2, %r1, {k}, %r2;" for k in factors)
    body = lines("ld.global.u32 %r{i}, [%rd1+{at}];", 2) + row * 3 + "st.global.u32 [%rd1], %r2;"
    path = ptx_file(body, header=OLD_HEADER.replace("sm_90", "sm_52"))
    variants, tool = Variants(read_module(path), "k"), find_tool("ptxas", release)
    before, after = (
        assemble(tool, variants.module(Recipe.parse(f"v1: {step}")).text, "sm_52").kernels["k"].registers
        for step in ("unchanged", "immediates")
    )
    assert after < 24 < 40 < before
