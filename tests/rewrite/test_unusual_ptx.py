"""Rare but valid PTX goes through every pass, is proved, and assembles."""

import pytest
from support.kernels import loads, module_of, stores

EVERY_PASS = (
    "sink(target=8); remat(target=8, loads, floats, constants); schedule(target=8); "
    "demote(target=8, threads=128, room=32768); fence(spacing=8); bounds(registers=32, threads=128)"
)
BEFORE = ".global .u32 array[64];\n.const .f32 %odd = 1.0;\n.func nothing() { ret; }\n"
FORMS = {
    "indexed arrays": "ld.global.f32 %f1, array[%r0]; st.global.f32 array[%r0+1], %f2;",
    "offsets that are expressions": "ld.global.nc.f32 %f1, [%rd1+4*8]; st.global.f32 [%rd1+4+8], %f2;",
    "a unified address": "ld.global.f32 %f1, [%rd1].unified;",
    "counts in other bases": ".reg .f32 t<0x10>, u<010>; neg.f32 t15, %f1; neg.f32 u7, t15; neg.f32 %f2, u7;",
    "a variable named like a register": "ld.const.f32 %f1, [%odd];",
    "a family of targets": "T: .branchtargets L<2>; brx.idx %r0, T; L0: neg.f32 %f1, %f1; L1:",
    "a pragma after a call": '{ .param .b32 unused; call nothing; } .pragma "nounroll";',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_pass_copes(rewrite, form):
    module = module_of(f"{loads(30)}{FORMS[form]} bar.sync 0; {stores(30)}", before=BEFORE)
    assert "st.volatile.shared.b32" in rewrite(module, EVERY_PASS).opcodes
