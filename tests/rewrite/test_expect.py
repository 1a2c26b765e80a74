"""A second body for the launches that are expected. Every launch must give what it gave before."""

import math
import re
import struct
from collections import Counter

import numpy as np
import pytest
from support.divisions import THREADS, dividends, dividing, divisors
from support.interpreter import assert_same_results
from support.kernels import HEADER
from support.machine import instructions_of
from support.random_kernels import random_kernel

import regfit
from regfit.errors import InputError
from regfit.ptx.reader import parse_module
from regfit.search.recipe import Recipe
from regfit.search.variants import Variants
from regfit.verify import Unproved, verify_module

KERNEL = f"""{HEADER}
.visible .entry k(.param .u64 data, .param .s8 shift, .param .align 8 .b8 sizes[16], .param .f32 scale) {{
    .reg .pred %p; .reg .b16 %h<2>; .reg .b32 %r<9>; .reg .b64 %d<4>; .reg .f32 %f<2>;
    ld.param.u64 %d0, [data]; mov.u32 %r0, %tid.x; mad.wide.u32 %d1, %r0, 4, %d0;
    ld.param.s8 %r1, [shift];
    mov.b64 %d2, sizes; ld.param.v2.u32 {{%r2, %r3}}, [%d2];
    ld.param.s64 %d3, [sizes+8];
    mov.u32 %r4, %ntid.x; ld.global.u32 %r5, [%d1];
TOP:
    div.u32 %r6, %r5, %r2; mad.lo.u32 %r5, %r6, %r4, %r1;
    sub.u32 %r3, %r3, 1; setp.gt.s32 %p, %r3, 0; @%p bra TOP;
    cvt.u32.u64 %r7, %d3; add.u32 %r5, %r5, %r7; st.global.u32 [%d1], %r5;
    cvt.rn.f32.u32 %f0, %r2; ld.param.f32 %f1, [scale]; div.approx.f32 %f1, %f1, %f0;
    st.global.f32 [%d1+1024], %f1;
    ret;
}}
"""
EXPECTED = {"1": -3, "2": 7, "2+4": 2, "2+8": -5_000_000_000, "blockDim.x": 32}
RECIPE = "v1: expect(1=-3, 2=7, 2+4=2, 2+8=-5000000000, blockDim.x=32)"


@pytest.fixture(scope="module")
def specialised():
    return Variants(parse_module(KERNEL), "k").module(Recipe.parse(RECIPE)).text


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "k.ptx").write_text(KERNEL)
    return path


@pytest.mark.parametrize("changed", [None, *EXPECTED])
def test_a_launch_gives_the_same_whichever_value_differs(specialised, changed):
    shift, divisor, trips, bias, threads = (value + (name == changed) for name, value in EXPECTED.items())
    data = np.random.default_rng(1).integers(0, 2**32, 512, np.uint32)
    arguments = [
        data,
        struct.pack("b", shift),
        struct.pack("IIq", divisor, trips, bias),
        struct.pack("f", 1.5),
    ]
    assert_same_results(KERNEL, specialised, arguments, block=(threads, 1, 1))


def test_only_the_general_body_reads_what_is_expected(specialised):
    verify_module(parse_module(KERNEL), parse_module(specialised), ["k"])
    assert str(Recipe.parse(RECIPE)) == RECIPE
    second = specialised.partition("bra.uni")[2].partition("ret;")[0]
    assert re.findall(r"ld\.param\S+\s+\S+ \[(\w+)", second) == ["data", "scale"]
    assert "%ntid" not in second


@pytest.mark.parametrize("type_name", ["u32", "s32", "u64", "s64"])
def test_a_known_divisor_gives_the_same_quotients_and_remainders(type_name):
    bits = int(type_name[1:])
    text = dividing(type_name)
    for divisor in divisors(bits):
        variants, recipe = Variants(parse_module(text), "k"), Recipe.parse(f"v1: expect(1={divisor})")
        variants.prove(recipe)
        is_positive = 0 < divisor < 2 ** (bits - (type_name[0] == "s"))
        assert variants.module(recipe).text.count(f"div.{type_name}") == 2 - is_positive
        arguments = [dividends(bits, divisor), divisor.to_bytes(bits // 8, "little")]
        assert_same_results(text, variants.module(recipe).text, arguments, block=(THREADS, 1, 1))


@pytest.mark.parametrize(
    ("type_name", "divisor", "products", "shifts"),
    [("s64", 1, 0, 0), ("s64", 32, 0, 3), ("u32", 32, 0, 1), ("u32", 10, 1, 1), ("u32", 7, 1, 2)],
)
def test_a_known_divisor_takes_the_shortest_way(rewrite, type_name, divisor, products, shifts):
    module = parse_module(dividing(type_name))
    names = Counter(opcode[:-4] for opcode in rewrite(module, f"expect(1={divisor})").opcodes)
    assert (names["mul.hi"], names["shr"]) == (2 * products, 2 * shifts)


@pytest.mark.parametrize("seed", range(6))
def test_random_kernels_give_the_same_in_both_bodies(seed):
    kernel = random_kernel(seed, 16)
    module, threads = parse_module(kernel.ptx), math.prod(kernel.block)
    others = f"remat(target=12); schedule(target=12); demote(target=12, threads={threads}, room=8192, padded)"
    for height in (1, 2):
        expect = f"expect(blockDim.x={kernel.block[0]}, gridDim.y={height})"
        variants = Variants(module, kernel.name)
        recipe = Recipe.parse(f"v1: coherent; {expect}; {others}; bounds(registers=64, threads={threads})")
        variants.prove(recipe)
        assert_same_results(
            kernel.ptx, variants.module(recipe).text, block=kernel.block, note=f"{seed}: {recipe}"
        )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"(setp\.eq\.and\.u32\s+\S+ \S+) 7,", r"\1 8,"),
        (r"setp\.eq\.and\.u64", "setp.eq.or.u64"),
        (r"@!(\S+ bra\.uni)", r"@\1"),
        (r"(mov\.b32\s+\S+) 7;", r"\1 8;"),
        (r"613566757;", "613566756;"),
        (r"4294967293;", "253;"),
        (r"2\+0:32=7 ", ""),
        (r"2\+0:32=7", "2+0:16=7"),
        (r"2\+0:32=7", "2+16:32=7"),
        (r"%ntid\.x\+0", "%tid.x+0"),
        (r"// regfit.*", ""),
    ],
)
def test_a_wrong_guard_body_or_claim_is_refused(specialised, old, new):
    wrong = re.sub(old, new, specialised, count=1)
    assert wrong != specialised
    with pytest.raises(Unproved):
        verify_module(parse_module(KERNEL), parse_module(wrong), ["k"])


def test_integers_fold_but_an_approximate_quotient_does_not(path):
    result = regfit.fit(path, expect=EXPECTED)
    assert result.goal_met
    before, after = (
        [i.opcode for i in instructions_of(cubin)]
        for cubin in (result.kernels[0].original_cubin, result.cubin)
    )
    # The integer division takes one reciprocal, and the float's another.
    assert (before.count("MUFU.RCP"), after.count("MUFU.RCP")) == (2, 3)


def test_a_rule_is_saved_applied_and_audited(cli, path, tmp_path):
    rules, fitted = tmp_path / "regfit.toml", tmp_path / "fitted.ptx"
    options = ("--expect", "2+0=7", "--expect=blockDim.x=0x20", "--save", "--config", rules)
    assert cli("fit", path, *options, "-o", fitted).returncode == 0
    assert regfit.build(path, config=rules, strict=True).ptx == fitted.read_text()
    assert regfit.verify(path, fitted).proved
    rules.write_text(re.sub("expect = .*", "expect = { 2 = 9, blockDim.x = 32 }", rules.read_text()))
    with pytest.warns(regfit.BudgetWarning, match="does not expect the values that the rule does"):
        assert "expect(2=9, blockDim.x=32)" in regfit.build(path, config=rules).kernels[0].recipe


@pytest.mark.parametrize(
    ("expect", "problem"),
    [
        ({4: 1}, "has no parameter 4"),
        ({"2+16": 1}, "has no byte 16 in its parameter 2"),
        ({"2+2": 1}, "reads no integer at 2+2"),
        ({3: 1}, "reads no integer at 3"),
        ({1: 256}, "does not fit in 8 bits"),
        ({1: -129}, "does not fit in 8 bits"),
        ({"blockDim.z": 65}, "it is from 1 to 64"),
    ],
)
def test_what_the_kernel_cannot_be_given_is_an_error_that_lists_its_parameters(path, expect, problem):
    with pytest.raises(InputError, match=re.escape(problem)) as error:
        regfit.fit(path, expect=expect)
    listing = "0: u64; 1: s8; 2: a structure of 16 bytes, with integers at +0 (32 bits), +4 (32 bits) and +8"
    assert listing in str(error.value)


@pytest.mark.parametrize(
    ("texts", "problem"),
    [
        (["n=1"], "a name is"),
        (["2"], "NAME=VALUE"),
        (["2=1.5"], "whole number"),
        (["2=1", "2+0=3"], "both 1 and 3"),
    ],
)
def test_a_misspelt_expectation_is_an_error(cli, path, tmp_path, texts, problem):
    done = cli("fit", path, *(f"--expect={text}" for text in texts), "-o", tmp_path / "out.ptx")
    assert done.returncode == 2 and problem in done.stderr and not (tmp_path / "out.ptx").exists()


def test_a_guard_may_not_read_more_than_its_parameter_is_aligned_for():
    text = f"""{HEADER}.visible .entry k(.param .u64 data, .param .u8 first, .param .align 4 .b8 rest[4]) {{
        .reg .b32 %r; .reg .b64 %d;
        ld.param.u64 %d, [data]; ld.param.u32 %r, [rest]; st.global.u32 [%d], %r; ret; }}"""
    rewritten = Variants(parse_module(text), "k").module(Recipe.parse("v1: expect(2=7)")).text
    verify_module(parse_module(text), parse_module(rewritten), ["k"])
    old, new = (parse_module(each.replace(".align 4", ".align 1")) for each in (text, rewritten))
    with pytest.raises(Unproved, match="no aligned value"):
        verify_module(old, new, ["k"])


@pytest.mark.parametrize(
    ("divisor", "is_known"),
    [
        ("ld.param::entry.u32 %r3, [n];", True),
        ("ld.param.u16 %h0, [n]; shl.b16 %h1, %h0, 2; cvt.u32.u16 %r3, %h1;", True),
        ("ld.param.u32 %r4, [n]; cvt.s32.s16 %r3, %r4;", False),
        ("ld.param.u8 %c, [n]; cvt.u32.u8 %r3, %c;", False),
        ("ld.param.v2.u16 {%h0, _}, [n]; cvt.u32.u16 %r3, %h0;", False),
        ("ld.param.v2.u16 %v, [n]; cvt.u32.u16 %r3, %v.x;", False),
    ],
)
def test_the_pass_and_the_checker_know_the_same_divisors(tmp_path, divisor, is_known):
    text = f""".version 8.3\n.target sm_90\n.address_size 64
        .visible .entry k(.param .u64 data, .param .u32 n) {{
        .reg .b8 %c; .reg .b16 %h<2>; .reg .v2 .b16 %v; .reg .b32 %r<5>; .reg .b64 %d;
        ld.param.u64 %d, [data]; ld.global.u32 %r1, [%d]; {divisor}
        div.u32 %r2, %r1, %r3; st.global.u32 [%d], %r2; ret; }}"""
    variants, recipe = Variants(parse_module(text), "k"), Recipe.parse("v1: expect(1=65543)")
    variants.prove(recipe)
    rewritten = variants.module(recipe).text
    assert rewritten.count("div.u32") == 2 - is_known
    assert_same_results(
        text, rewritten, [np.array([1000], np.uint32), struct.pack("I", 65543)], block=(1, 1, 1)
    )
    (path := tmp_path / "k.ptx").write_text(rewritten)
    assert regfit.build(path, registers=32).cubin
