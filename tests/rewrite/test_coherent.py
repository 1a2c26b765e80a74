import pytest
from support.kernels import module_of

from regfit.rewrite.coherent import Coherent

BEFORE = ".global .u32 table[64];\n.func sink(.param .u64 p) { ret; }\n"
SECOND_ARRAY = "ld.global.u64 %rd2, [%rd0+8]; mad.wide.u32 %rd3, %r0, 4, %rd2;"


def loads_after(body):
    function = Coherent().apply(module_of(body, before=BEFORE), "k").function("k")
    return [s.name for s in function.instructions() if s.name.startswith("ld.global") and "u32" in s.name]


@pytest.mark.parametrize(
    "write",
    [
        "st.global.u32 [%rd1], 0;",
        "add.s64 %rd2, %rd0, 400; cvta.global.u64 %rd3, %rd2; st.u32 [%rd3+4], 0;",
        "ld.param.u64 %rd2, [k_data+0]; red.global.add.u32 [%rd2], 1;",
        "atom.global.exch.b32 %r2, [%rd1], 1;",
        "{ .param .u64 p; st.param.u64 [p], %rd1; call sink, (p); }",
    ],
)
def test_a_load_from_an_array_that_is_written_becomes_plain(write):
    assert loads_after(f"ld.global.nc.L2::128B.u32 %r1, [%rd1]; {write}") == ["ld.global.L2::128B.u32"]


def test_a_variable_is_an_array_too():
    body = "ld.global.nc.u32 %r1, [table+4]; mov.u64 %rd2, table; st.global.u32 [%rd2+4], 0;"
    assert loads_after(body) == ["ld.global.u32"]


@pytest.mark.parametrize(
    "write",
    [
        f"{SECOND_ARRAY} st.global.u32 [%rd3], %r1;",
        "st.global.u32 [table], %r1;",
        "st.shared.u32 [%r0], %r1;",
    ],
)
def test_a_load_from_another_array_is_left_alone(write):
    assert loads_after(f"ld.global.nc.u32 %r1, [%rd1]; {write}") == ["ld.global.nc.u32"]


def test_an_offset_that_two_arrays_share_does_not_join_them():
    offset = "ld.global.u64 %rd4, [%rd0+16]; shl.b64 %rd5, %rd4, 2;"
    offset += "add.s64 %rd6, %rd1, %rd5; add.s64 %rd7, %rd3, %rd5;"
    body = f"{SECOND_ARRAY} {offset} ld.global.nc.u32 %r1, [%rd6]; st.global.u32 [%rd7], %r1;"
    assert loads_after(body) == ["ld.global.nc.u32"]
