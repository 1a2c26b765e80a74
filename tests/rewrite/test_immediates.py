import pytest
from support.kernels import module_of

from regfit.ptx.reader import parse_module
from regfit.verify import Unproved, verify

WIDE = 2654435761
CHAIN = (
    f"mad.lo.cc.u32 %r1, %r0, {WIDE}, %r1; madc.hi.cc.u32 %r2, %r0, {WIDE}, %r2; madc.lo.u32 %r3, %r0, 7, 0;"
)
MODULE = module_of(
    f"ld.global.v2.u32 {{%r1, %r2}}, [%rd1]; {CHAIN * 2} st.global.v4.u32 [%rd0], {{%r0, %r1, %r2, %r3}};"
)


def test_only_wide_factors_are_made_afresh(rewrite):
    function = rewrite(MODULE, "immediates").function
    factors = [s.operands[2] for s in function.instructions() if s.name.startswith(("mad.lo.cc", "madc"))]
    assert len(set(factors)) == 5
    assert [factor for factor in factors if not factor.startswith("%")] == ["7", "7"]


def test_another_constant_is_not_proved(rewrite):
    hidden = str(WIDE - 2**32)
    before, _, after = rewrite(MODULE, "immediates").text.rpartition(hidden)
    with pytest.raises(Unproved):
        verify(MODULE, parse_module(f"{before}{WIDE + 1}{after}"), "k")
