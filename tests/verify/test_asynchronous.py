import pytest
from verify.pairs import edited, module

from regfit.verify import Unproved, verify

MMA = "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16"
PIPELINE = f"""
    mov.b32 %r1, 0; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.b32 %r4, 0; not.b32 %r5, %r0; /*set*/
    wgmma.fence.sync.aligned; /*fenced*/
    {MMA} {{%r1, %r2}}, {{%r5, %r5, %r5, %r5}}, %d0, 1, 1, 1, 0; wgmma.commit_group.sync.aligned;
    {MMA} {{%r3, %r4}}, %d0, %d0, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;
    @%p0 bra ON; ON: /*both running*/
    wgmma.wait_group.sync.aligned 1; /*first done*/
    wgmma.wait_group.sync.aligned 0; /*both done*/
    st.global.v4.b32 [%d0], {{%r1, %r2, %r3, %r4}};
"""
TENSOR_LOAD = """
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r0]; /*loading*/
    tcgen05.wait::st.sync.aligned; /*still loading*/
    tcgen05.wait::ld.sync.aligned; /*loaded*/
    st.global.b32 [%d0], %r1;
"""


def prove_copy(body, place, register):
    """A copy there and back changes no value, so only its timing can be wrong."""
    copied = edited(body, f"/*{place}*/", f"mov.b32 %r9, {register}; mov.b32 {register}, %r9;")
    verify(module(body), module(copied), "k")


@pytest.mark.parametrize(
    ("body", "place", "register"),
    [
        (PIPELINE, "set", "%r1"),
        (PIPELINE, "both running", "%r0"),
        (PIPELINE, "first done", "%r1"),
        (PIPELINE, "first done", "%r5"),
        (PIPELINE, "both done", "%r3"),
        (TENSOR_LOAD, "loaded", "%r1"),
    ],
    ids=lambda value: value.split()[0],
)
def test_a_free_register_may_be_touched(body, place, register):
    prove_copy(body, place, register)


@pytest.mark.parametrize(
    ("body", "place", "register"),
    [
        (PIPELINE, "fenced", "%r1"),
        (PIPELINE, "both running", "%r1"),
        (PIPELINE, "both running", "%r5"),
        (PIPELINE, "first done", "%r3"),
        (TENSOR_LOAD, "loading", "%r1"),
        (TENSOR_LOAD, "still loading", "%r1"),
    ],
    ids=lambda value: value.split()[0],
)
def test_an_owned_register_may_not(body, place, register):
    with pytest.raises(Unproved, match="unfinished asynchronous"):
        prove_copy(body, place, register)
