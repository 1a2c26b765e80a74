"""A 64-bit division equals a multiplication by the divisor's reciprocal, followed by one correction.

For `d ≥ 1` and `m = ⌊(2^64 - 1) / d⌋`, `2^64 / d - 1 ≤ m < 2^64 / d`. So for `x < 2^64`, `m·x / 2^64` is at
most `x / d` and more than `x / d - 1`. Its floor `q` is the quotient or one less, so `x - q·d` lies between 0
and `x`, and is at least `d` just if `q` is too low. A signed division by a positive number is that of the
dividend's magnitude, with the dividend's sign. For any other divisor the division itself must run.
"""

import re

from regfit.verify.terms import Terms

_DIVISION = re.compile(r"(div|rem)\.([su])64 #64,#64,#64")


def offer_reciprocal(terms: Terms, shape: str, operands: tuple[int, ...], value: int) -> None:
    """If the instruction is such a division, the multiplication gets its `value` from now on."""
    # Two reads of an unset register may differ, and the multiplication reads each operand more than once.
    if not (form := _DIVISION.fullmatch(shape)) or value in terms.doubtful:
        return

    (dividend, divisor), is_signed = operands, form[2] == "s"

    def run(instruction: str, *sources: int) -> int:
        return terms.apply((instruction, sources))

    def select(condition: int, chosen: int, otherwise: int) -> int:
        return run("selp.b64 #64,#64,#64,#1", chosen, otherwise, condition)

    magnitude = run("abs.s64 #64,#64", dividend) if is_signed else dividend
    quotient = run("mul.hi.u64 #64,#64,#64", magnitude, run("div.u64 #64,-1,#64", divisor))
    remainder = terms.sum(64, magnitude, terms.product(64, quotient, divisor), -1)
    is_low = run("setp.ge.u64 #1,#64,#64", remainder, divisor)
    if form[1] == "div":
        result = select(is_low, terms.sum(64, quotient, terms.leaf(64, 1)), quotient)
    else:
        result = select(is_low, terms.sum(64, remainder, divisor, -1), remainder)
    if is_signed:
        result = select(run("setp.lt.s64 #1,#64,0", dividend), terms.scaled(64, result, -1), result)
    terms.settle_choice(run(f"setp.lt.{form[2]}64 #1,#64,1", divisor), value, result)
