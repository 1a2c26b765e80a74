"""Small PTX modules, written for the tests."""

import re

from regfit.ptx.reader import parse_module

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
_REGISTERS = """\
    .reg .pred %p<100>;
    .reg .b16 %h<100>;
    .reg .b32 %r<2000>;
    .reg .f32 %f<2000>;
    .reg .b64 %rd<2000>;
    .reg .f64 %fd<100>;
"""
_PROLOGUE = """\
    ld.param.u64 %rd0, [{name}_data];
    mov.u32 %r0, %tid.x;
    mad.wide.u32 %rd1, %r0, 4, %rd0;
"""


TABLE = """\
    .local .align 16 .b8 frame[32];
    mov.u64 %rd2, frame;
    st.local.v4.u32 [%rd2], {2, 3, 5, 7};
    st.local.v4.u32 [%rd2+16], {11, 13, 17, 19};
    ld.global.u32 %r1, [%rd1];
    and.b32 %r2, %r1, 7;
    mad.wide.u32 %rd3, %r2, 4, %rd2;
    ld.local.u32 %r3, [%rd3];
    st.global.u32 [%rd1], %r3;
"""
"""Looks a prime up in an array on the stack."""


def entry(body, name="k", directives=""):
    """`%r0` is the thread's index, and `%rd1` points to the thread's own word of the data."""
    frame = "".join(re.findall(r" *\.local \.align .*\n", body))
    start, body = frame + _REGISTERS + _PROLOGUE.format(name=name), body.replace(frame, "", 1)
    return f".visible .entry {name}(.param .u64 {name}_data)\n{directives}\n{{\n{start}{body}\n    ret;\n}}\n"


def module_of(body, directives="", before=""):
    return parse_module(HEADER + before + entry(body, directives=directives))


def lines(template, count, start=1):
    """`i` counts from `start`; `at` is a row of the data, and `next` the `i` after, going round."""
    rows = range(start, start + count)
    return "".join(
        template.format(i=i, at=4096 * i, next=start + (i - start + 1) % count) + "\n" for i in rows
    )


def loads(count):
    return lines("ld.global.f32 %f{i}, [%rd1+{at}];", count)


def stores(count):
    return lines("st.global.f32 [%rd1+{at}], %f{i};", count)


def ring(count, between=""):
    """A loop that carries `count` values, all of which it needs on every trip."""
    step = lines("fma.rn.f32 %f{i}, %f{i}, %f{next}, 0f3F000000;", count)
    return (
        f"{loads(count)}{between}\nld.global.u32 %r1, [%rd0];\n"
        f'AGAIN:\n.pragma "nounroll";\n{step}'
        "sub.u32 %r1, %r1, 1;\nsetp.gt.s32 %p1, %r1, 0;\n@%p1 bra AGAIN;\n"
        f"{stores(count)}"
    )


def wide_then_narrow(count):
    """Makes `count` values from two, and only then adds them up. In another order it needs few registers."""
    made = lines("fma.rn.f32 %f{i}, %f1, %f2, {i}.0;", count, start=10)
    added = lines("add.rn.f32 %f3, %f3, %f{i};", count, start=10)
    return f"{loads(3)}{made}{added}st.global.f32 [%rd1], %f3;"


def loads_then_store(count):
    """Read-only loads whose values outlive a store through another pointer, so that a cap delays them."""
    early = lines("ld.global.nc.s16 %r{i}, [%rd1+{at}];", count, start=100)
    cleared = "ld.global.u64 %rd2, [%rd0]; st.global.u8 [%rd2], 0;"
    return early + cleared + lines("st.global.u32 [%rd2+{at}], %r{i};", count, start=100)


def opcodes(module, kernel="k"):
    return [statement.name for statement in module.function(kernel).instructions()]
