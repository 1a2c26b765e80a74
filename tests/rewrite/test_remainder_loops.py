"""In a second body, a remainder loop whose trips are known loses its `nounroll`."""

import numpy as np
import pytest
from support.interpreter import assert_same_results
from support.kernels import HEADER
from support.machine import instructions_of

from regfit.ptx.reader import parse_module
from regfit.search.recipe import Recipe
from regfit.search.variants import Variants
from regfit.verify import Unproved, verify_module

PRAGMA = '.pragma "nounroll";'


def kernel(trips, pragma=PRAGMA):
    return f"""{HEADER}.visible .entry k(.param .u64 data, .param .u32 n, .param .u32 other) {{
        .reg .pred %p; .reg .b32 %r<5>; .reg .b64 %d;
        ld.param.u64 %d, [data]; ld.param.u32 %r0, [n]; ld.param.u32 %r1, [other]; {trips}
    TOP: {pragma}
        ld.global.u32 %r3, [%d]; add.u32 %r3, %r3, %r2; st.global.u32 [%d+4], %r3; add.u64 %d, %d, 8;
        sub.u32 %r2, %r2, 1; setp.ne.u32 %p, %r2, 0; @%p bra TOP;
        ret; }}"""


def test_ptxas_unrolls_it_and_the_general_body_keeps_its_loop(rewrite):
    text = kernel("and.b32 %r2, %r0, 3;")
    result = rewrite(parse_module(text), "expect(1=7)")
    assert sum(i.mnemonic == "STG" for i in instructions_of(result.assembly.cubin)) == 3 + 1
    for n in (7, 6):
        arguments = [np.arange(16, dtype=np.uint32), n.to_bytes(4, "little"), bytes(4)]
        assert_same_results(text, result.text, arguments, block=(1, 1, 1))


@pytest.mark.parametrize(
    "trips", ["mov.u32 %r2, %r0;", "and.b32 %r2, %r1, 3;", "and.b32 %r4, %r0, 3; add.u32 %r2, %r4, %r1;"]
)
def test_the_users_own_pragma_stays_and_so_does_one_with_unknown_trips(rewrite, trips):
    assert rewrite(parse_module(kernel(trips)), "expect(1=7)").text.count(PRAGMA) == 2


def test_no_other_pragma_may_go(rewrite):
    module = parse_module(kernel("and.b32 %r2, %r0, 3;"))
    with pytest.raises(Unproved, match="pragmas differ"):
        verify_module(module, parse_module(rewrite(module, "expect(1=7)").text.replace(PRAGMA, "")), ["k"])
    other = '.pragma "frequency 4";'
    module = parse_module(kernel("and.b32 %r2, %r0, 3;", other))
    wrong = Variants(module, "k").module(Recipe.parse("v1: expect(1=7)")).text.replace(other, "", 1)
    with pytest.raises(Unproved, match="pragmas differ"):
        verify_module(module, parse_module(wrong), ["k"])


def test_a_loop_with_another_pragma_keeps_both():
    variants = Variants(parse_module(kernel("and.b32 %r2, %r0, 3;", f'{PRAGMA} .pragma "frequency 4";')), "k")
    variants.prove(recipe := Recipe.parse("v1: expect(1=7)"))
    assert variants.module(recipe).text.count(PRAGMA) == 2
