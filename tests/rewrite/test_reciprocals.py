"""A division by what a loop does not change becomes a multiplication, with the same results."""

import re

import pytest
from support.divisions import THREADS, dividends, dividing, divisors
from support.interpreter import assert_same_results
from support.kernels import module_of

from regfit.ptx.reader import parse_module
from regfit.verify import Unproved, verify_module

AGAIN = "st.global.u64 [%rd1], %rd3; setp.ne.u64 %p1, %rd3, 5; @%p1 bra TOP;"
START = "ld.global.u64 %rd2, [%rd0]; ld.global.u64 %rd3, [%rd1];"


@pytest.mark.parametrize("type_name", ["u64", "s64"])
@pytest.mark.parametrize("others", ["", "; remat(target=8); schedule(target=8)"])
def test_quotients_and_remainders_are_the_same(rewrite, type_name, others):
    text = dividing(type_name)
    result = rewrite(parse_module(text), f"reciprocals{others}")
    flow, blocks = result.code.flow, result.code.blocks
    divisions = [
        (flow.depth(b), op.is_guarded) for b in flow.order for op in blocks[b] if op.name in ("div", "rem")
    ]
    assert divisions == [(0, False), (1, True), (1, True)]
    for divisor in divisors(64):
        arguments = [dividends(64, divisor), divisor.to_bytes(8, "little")]
        assert_same_results(text, result.text, arguments, block=(THREADS, 1, 1), note=str(divisor))


@pytest.mark.parametrize(
    "body",
    [
        f"{START} rem.u64 %rd3, %rd3, %rd2; TOP: {AGAIN}",
        f"{START} TOP: rem.u64 %rd3, %rd3, %rd2; add.u64 %rd2, %rd2, 1; {AGAIN}",
        f"{START} TOP: ld.global.u64 %rd4, [%rd0]; rem.u64 %rd3, %rd3, %rd4; {AGAIN}",
        f"{START} setp.eq.u32 %p2, %r0, 0; TOP: @%p2 rem.u64 %rd3, %rd3, %rd2; {AGAIN}",
        f"{START} TOP: rem.u64 %rd3, 1000, %rd2; {AGAIN}",
        f"{START} TOP: cvt.u32.u64 %r1, %rd3; rem.u32 %r1, %r1, %r0; cvt.u64.u32 %rd3, %r1; {AGAIN}",
    ],
)
def test_other_divisions_stay(rewrite, body):
    assert "mul.hi.u64" not in rewrite(module_of(body), "reciprocals").opcodes


def test_the_reciprocal_is_made_once_for_each_trip_of_the_loop_that_sets_the_divisor(rewrite):
    inner = f"TOP: rem.u64 %rd3, %rd3, %rd2; {AGAIN}"
    outer = f"{START} OUTER: ld.global.u64 %rd2, [%rd0]; {inner} setp.ne.u64 %p2, %rd2, 0; @%p2 bra OUTER;"
    code = rewrite(module_of(outer), "reciprocals").code
    assert [code.flow.depth(b) for b in code.flow.order for op in code.blocks[b] if op.name == "div"] == [1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r", -1,", ", -2,"),
        (r"div\.u64", "div.s64"),
        (r"mul\.hi\.u64", "mul.hi.s64"),
        (r"setp\.ge\.u64", "setp.gt.u64"),
        (r"setp\.ge\.u64", "setp.ge.s64"),
        (r"(setp\.lt\.s64[^;]*) 1;", r"\1 0;"),
        (r"setp\.lt\.s64([^;]*) 1;", r"setp.lt.u64\1 1;"),
        (r"(setp\.lt\.s64[^;]*) 0;", r"\1 2;"),
        (r"abs\.s64", "mov.b64"),
        (r"neg\.s64", "mov.b64"),
        (r"(add\.u64[^;]*) 1;", r"\1 2;"),
        (r"@\S+ div\.s64[^;]*;", ""),
        (r"@(\S+ rem\.s64)", r"@!\1"),
        (r"(@\S+ rem)\.s64", r"\1.u64"),
    ],
)
def test_a_wrong_multiplication_is_refused(rewrite, old, new):
    module = parse_module(dividing("s64"))
    right = rewrite(module, "reciprocals").text
    wrong = re.sub(old, new, right, count=1)
    assert wrong != right
    with pytest.raises(Unproved):
        verify_module(module, parse_module(wrong), ["k"])


def test_a_dividend_that_may_be_unset_is_not_read_twice(rewrite):
    with pytest.raises(Unproved):
        rewrite(module_of(f"{START} TOP: rem.u64 %rd3, %rd9, %rd2; {AGAIN}"), "reciprocals")
