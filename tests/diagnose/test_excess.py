"""The nvdisasm of CUDA 13 cannot read code for Maxwell, so these values are written out."""

from types import SimpleNamespace

from regfit.diagnose.explaining.account import excess
from regfit.diagnose.explaining.results import LiveValue, Site
from regfit.inputs import Kernel


def value(instruction, made, used):
    return LiveValue(
        "R", 1, "computed", Site(instruction, None, ptx_line=made), Site("IADD", None, ptx_line=used)
    )


def test_only_what_one_multiplication_makes_and_uses_up_counts_as_its_emulation():
    inner = [value("XMAD R2, R0.H1, R3, RZ", 7, 7), value("@P0 XMAD.MRG R4, R0, R3.H1, RZ", 8, 8)]
    others = [value("XMAD.PSL R5, R0, R4, R2", 7, 9), value("SHL R6, R0, 0x2", 8, 8)]
    subject = SimpleNamespace(kernel=Kernel("k", "k", 10))
    sass = SimpleNamespace(values=inner + others, routine=None, registers_of=lambda kind: 0)
    shares = excess(subject, (), sass, SimpleNamespace(live=4))
    assert {share.topic: share.registers for share in shares}["multiplies"] == 2
    assert sum(share.registers for share in shares) == 10 - 4
