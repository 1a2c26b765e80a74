import pytest
from support.kernels import module_of
from support.machine import instructions_of

from regfit.hardware import architecture
from regfit.ptx.reader import parse_module
from regfit.rewrite.base import Constraints
from regfit.rewrite.no_allocate import NoAllocate
from regfit.verify import Unproved, verify_module

PLAIN = "st.global.u32 [%rd1], %r0; st.global.v2.u32 [%rd0+4096], {%r0, %r0};"


def test_plain_global_stores_take_the_hint(rewrite):
    result = rewrite(module_of(PLAIN), "no-allocate")
    stores = [i.opcode for i in instructions_of(result.assembly.cubin) if i.mnemonic == "STG"]
    assert sorted(stores) == ["STG.E.NA", "STG.E.NA.64"]


@pytest.mark.parametrize(
    "store",
    [
        "st.volatile.global",
        "st.release.gpu.global",
        "st.global.cs",
        "st.global.L1::evict_last",
        "st",
        "st.shared",
    ],
)
def test_other_stores_stay(rewrite, store):
    assert f"{store}.u32" in rewrite(module_of(f"{store}.u32 [%rd1], %r0;"), "no-allocate").opcodes


def test_it_is_not_tried_on_a_gpu_without_the_hint():
    assert not NoAllocate.candidates(Constraints(architecture("sm_61"), 32, None, None))


@pytest.mark.parametrize(("old", "new"), [(".u32", ".u16"), ("+4096", "+4104"), ("st.global", "st.local")])
def test_the_hint_excuses_no_other_change(rewrite, old, new):
    module = module_of(PLAIN)
    *start, last = rewrite(module, "no-allocate").text.rpartition("st.global")
    with pytest.raises(Unproved):
        verify_module(module, parse_module(start[0] + (start[1] + last).replace(old, new)), ["k"])
