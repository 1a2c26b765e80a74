"""Print a PTX kernel in which each thread multiplies two unsigned n-bit numbers into their 2n-bit product.

The kernel is `multiply(product, a, b, count)`. Each array holds `count` little-endian numbers, back to back.
"""

import argparse
import math
from collections.abc import Iterator

LIMB_BITS = 32
QUAD_BITS = 128  # The most that one instruction loads.
DIGIT_BITS = 256

# Long multiplication by columns, at two levels. These loops go over digits, and `_add_product` over a digit's
# limbs. So only two digits and one column's sum are live, however long the numbers are.
KERNEL = """\
.version 8.0
.target sm_75
.address_size 64

.visible .entry multiply(.param .u64 product, .param .u64 a, .param .u64 b, .param .u32 count)
{{
.reg .b32 %a<{limbs}>, %b<{limbs}>, %sum<{sum_limbs}>;
.reg .b32 %low, %high, %carry, %number, %block, %threads, %thread, %count, %column, %i, %j, %last;
.reg .b64 %product, %first_a, %first_b, %address;
.reg .pred %done;

mov.u32 %block, %ctaid.x;
mov.u32 %threads, %ntid.x;
mov.u32 %thread, %tid.x;
mad.lo.u32 %number, %block, %threads, %thread;
ld.param.u32 %count, [count];
setp.ge.u32 %done, %number, %count;
@%done ret;
{find_numbers}
{clear_sum}
mov.u32 %column, 0;

COLUMN:
.pragma "nounroll";
// Add up a[i] * b[j] over the digits with i + j = column.
sub.s32 %i, %column, {top_digit};
max.s32 %i, %i, 0;
min.s32 %last, %column, {top_digit};

TERM:
.pragma "nounroll";
sub.s32 %j, %column, %i;
mad.wide.u32 %address, %i, {digit_bytes}, %first_a;
{load_a}
mad.wide.u32 %address, %j, {digit_bytes}, %first_b;
{load_b}
{add_product}
add.s32 %i, %i, 1;
setp.gt.s32 %done, %i, %last;
@!%done bra TERM;

// The sum's low digit is finished, and the rest carries into the next column.
{store_digit}
add.u64 %product, %product, {digit_bytes};
{shift_sum}
add.s32 %column, %column, 1;
setp.gt.s32 %done, %column, {last_column};
@!%done bra COLUMN;

{store_digit}
ret;
}}
"""


def generate(bits: int, digit_bits: int | None = None) -> str:
    if bits <= 0 or bits % QUAD_BITS:
        raise ValueError(f"the width must be a positive multiple of {QUAD_BITS} bits, not {bits}")
    if digit_bits is None:
        digit_bits = math.gcd(bits, DIGIT_BITS)
    if digit_bits <= 0 or digit_bits % QUAD_BITS or bits % digit_bits:
        raise ValueError(
            f"a digit must be a multiple of {QUAD_BITS} bits that divides {bits}, not {digit_bits}"
        )
    limbs, top_digit = digit_bits // LIMB_BITS, bits // digit_bits - 1
    # A column's sum has two digits, and one more limb for its carries.
    sum_limbs = 2 * limbs + 1
    shifted = [f"%sum{i}" for i in range(limbs, sum_limbs)] + ["0"] * limbs
    parts = {
        "find_numbers": _find_numbers(bits // 8),
        "clear_sum": (f"mov.u32 %sum{i}, 0;" for i in range(sum_limbs)),
        "load_a": (f"ld.global.v4.u32 {quad}, [%address+{at}];" for at, quad in _quads("%a", limbs)),
        "load_b": (f"ld.global.v4.u32 {quad}, [%address+{at}];" for at, quad in _quads("%b", limbs)),
        "add_product": _add_product(limbs),
        "store_digit": (f"st.global.v4.u32 [%product+{at}], {quad};" for at, quad in _quads("%sum", limbs)),
        "shift_sum": (f"mov.u32 %sum{i}, {source};" for i, source in enumerate(shifted)),
    }
    return KERNEL.format(
        limbs=limbs,
        sum_limbs=sum_limbs,
        digit_bytes=digit_bits // 8,
        top_digit=top_digit,
        last_column=2 * top_digit,
        **{name: "\n".join(lines) for name, lines in parts.items()},
    )


def _add_product(limbs: int) -> Iterator[str]:
    """sum += a * b. Each column of limbs is added up in the three words %low, %high and %carry."""
    yield "mov.u32 %low, 0;"
    yield "mov.u32 %high, 0;"
    for column in range(2 * limbs):
        # What the last column left is far below 2**64, so this cannot carry out of %high.
        yield f"add.cc.u32 %low, %low, %sum{column};"
        yield "addc.u32 %high, %high, 0;"
        yield "mov.u32 %carry, 0;"
        for i in range(max(0, column - limbs + 1), min(column + 1, limbs)):
            yield f"mad.lo.cc.u32 %low, %a{i}, %b{column - i}, %low;"
            yield f"madc.hi.cc.u32 %high, %a{i}, %b{column - i}, %high;"
            yield "addc.u32 %carry, %carry, 0;"
        yield f"mov.u32 %sum{column}, %low;"
        yield "mov.u32 %low, %high;"
        yield "mov.u32 %high, %carry;"
    yield f"add.u32 %sum{2 * limbs}, %sum{2 * limbs}, %low;"


def _find_numbers(size: int) -> Iterator[str]:
    arrays = (("%product", "product", 2 * size), ("%first_a", "a", size), ("%first_b", "b", size))
    for register, parameter, stride in arrays:
        yield f"ld.param.u64 {register}, [{parameter}];"
        yield f"cvta.to.global.u64 {register}, {register};"
        yield f"mad.wide.u32 {register}, %number, {stride}, {register};"


def _quads(name: str, limbs: int) -> Iterator[tuple[int, str]]:
    """A digit's registers in fours, each with its offset in bytes."""
    for first in range(0, limbs, 4):
        yield 4 * first, "{" + ", ".join(f"{name}{i}" for i in range(first, first + 4)) + "}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bits", type=int, help=f"n, a multiple of {QUAD_BITS}")
    parser.add_argument(
        "--digit",
        type=int,
        metavar="BITS",
        help=f"the part of a factor in registers (default: {DIGIT_BITS} if it divides n, else {QUAD_BITS})",
    )
    arguments = parser.parse_args()
    try:
        print(generate(arguments.bits, arguments.digit), end="")
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
