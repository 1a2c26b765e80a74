"""Kernels that divide, and the numbers at which a shortcut for a division would go wrong."""

import random

import numpy as np
from support.kernels import HEADER

THREADS = 256
TRIPS = 2


def dividing(type_name):
    """Each thread divides its word of `data` by `divisor`, and then the next row's word."""
    bits = int(type_name[1:])
    row = THREADS * bits // 8
    return f"""{HEADER}.visible .entry k(.param .u64 data, .param .{type_name} divisor) {{
        .reg .pred %p; .reg .b32 %t, %trip; .reg .b64 %a<2>; .reg .b{bits} %x, %d, %q;
        ld.param.u64 %a0, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %a1, %t, {bits // 8}, %a0;
        ld.param.{type_name} %d, [divisor]; mov.u32 %trip, 0;
    TOP:
        ld.global.b{bits} %x, [%a1]; div.{type_name} %q, %x, %d; rem.{type_name} %x, %x, %d;
        st.global.b{bits} [%a1], %q; st.global.b{bits} [%a1+{TRIPS * row}], %x;
        add.u64 %a1, %a1, {row}; add.u32 %trip, %trip, 1; setp.lt.u32 %p, %trip, {TRIPS}; @%p bra TOP;
        ret; }}"""


def divisors(bits):
    """As unsigned numbers, with zero and with those that are negative if signed."""
    generator = random.Random(bits)
    powers = [2**power + step for power in (8, bits // 2, bits - 2, bits - 1) for step in (-1, 0, 1)]
    others = [generator.getrandbits(generator.randrange(4, bits + 1)) for _ in range(8)]
    return [0, 1, 2, 3, 7, 10, 224, 641, *powers, 2**bits - 7, 2**bits - 1, *others]


def dividends(bits, divisor):
    """The data: numbers beside multiples of the divisor and beside the ends of the range, then room."""
    generator, step = random.Random(divisor), max(divisor, 1)
    ends = [0, step, 2 ** (bits - 1), 2**bits - 1, *(generator.getrandbits(bits) for _ in range(38))]
    edges = [edge for end in ends for edge in (end, end // step * step)]
    numbers = [(sign * edge + off) % 2**bits for edge in edges for sign in (1, -1) for off in (-1, 0, 1)]
    return np.array([*numbers, *[1] * (2 * TRIPS * THREADS - len(numbers))], f"uint{bits}")
