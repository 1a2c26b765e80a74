"""Two kernels that multiply a 2048-bit number by a constant in place, modulo 2**2048.

Both need about 70 registers as written. They differ in the order of the partial products.
"""

import random
from collections.abc import Iterable, Iterator

LIMBS = 64
_random = random.Random(7)
FACTOR = tuple(_random.getrandbits(32) | 1 for _ in range(LIMBS))
"""The constant's limbs, least significant first."""

_PROLOGUE = f"""\
.version 8.0
.target sm_75
.address_size 64
.visible .entry mul2048(.param .u64 p_x, .param .u32 p_n)
{{
.reg .b32 %a<{LIMBS}>;
.reg .b32 %t<6>;
.reg .b64 %rd<4>;
.reg .pred %p;

ld.param.u64 %rd0,[p_x];
cvta.to.global.u64 %rd0,%rd0;
ld.param.u32 %t5,[p_n];
mov.u32 %t0,%ctaid.x;
mov.u32 %t1,%ntid.x;
mov.u32 %t2,%tid.x;
mad.lo.u32 %t0,%t0,%t1,%t2;
mul.wide.u32 %rd1,%t0,{4 * LIMBS};
add.u64 %rd0,%rd0,%rd1;"""


def by_columns() -> str:
    return _kernel(line for column in reversed(range(LIMBS)) for line in _column(column))


def by_rows() -> str:
    return _kernel(line for row in reversed(range(LIMBS)) for line in _row(row))


def _column(column: int) -> Iterator[str]:
    """Sum the column in three words, and add the upper two to the limbs that are already done."""
    yield from (f"mov.u32 %t{word},0;" for word in range(3))
    for limb in range(column + 1):
        yield f"mad.lo.cc.u32 %t0,%a{limb},{FACTOR[column - limb]},%t0;"
        yield f"madc.hi.cc.u32 %t1,%a{limb},{FACTOR[column - limb]},%t1;"
        yield "addc.u32 %t2,%t2,0;"
    yield f"mov.u32 %a{column},%t0;"
    for step, limb in enumerate(range(column + 1, LIMBS)):
        addend = f"%t{step + 1}" if step < 2 else "0"
        yield f"{'addc' if step else 'add'}.cc.u32 %a{limb},%a{limb},{addend};"


def _row(row: int) -> Iterator[str]:
    """Add one limb times the constant: a carry chain of low halves, then one of high halves."""
    yield f"mov.u32 %t0,%a{row};"
    yield f"mul.lo.u32 %a{row},%t0,{FACTOR[0]};"
    for half, factors in (("lo", FACTOR[1:]), ("hi", FACTOR)):
        for step, limb in enumerate(range(row + 1, LIMBS)):
            opcode = f"{'madc' if step else 'mad'}.{half}{'.cc' if limb < LIMBS - 1 else ''}.u32"
            yield f"{opcode} %a{limb},%t0,{factors[step]},%a{limb};"


def _kernel(multiplication: Iterable[str]) -> str:
    quads = {4 * i: ",".join(f"%a{i + lane}" for lane in range(4)) for i in range(0, LIMBS, 4)}
    lines = [
        _PROLOGUE,
        *(f"ld.global.v4.u32 {{{quad}}},[%rd0+{offset}];" for offset, quad in quads.items()),
        "LOOP:",
        *multiplication,
        "sub.u32 %t5,%t5,1;",
        "setp.ne.u32 %p,%t5,0;",
        "@%p bra LOOP;",
        *(f"st.global.v4.u32 [%rd0+{offset}],{{{quad}}};" for offset, quad in quads.items()),
        "ret;",
        "}",
    ]
    return "\n".join(lines) + "\n"
