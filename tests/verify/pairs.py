"""Small kernels, written as their bodies."""

from regfit.ptx.reader import parse_module

_TEMPLATE = """\
.version 8.0
.target sm_90a
.address_size 64
.const .align 4 .u32 table[4] = {{1, 2, 3, 4}};
.extern .func outside();
{outside}
.visible .entry k(.param .u64 data, .param .u32 count)
{directives}
{{
    .reg .b16 %h<9>; .reg .b32 %r<30>; .reg .b64 %d<9>; .reg .f32 %f<9>; .reg .pred %p<9>;
    ld.param.u64 %d0, [data];
    ld.param.u32 %r0, [count];
    setp.eq.u32 %p0, %r0, 0;
    {body}
    ret;
}}
"""


def module(body="", directives="", outside=""):
    """`%d0` holds a pointer, `%r0` a number and `%p0` a condition."""
    return parse_module(_TEMPLATE.format(body=body, directives=directives, outside=outside))


def edited(text, old, new):
    assert text.count(old) == 1, f"{old!r} must occur once"
    return text.replace(old, new)
