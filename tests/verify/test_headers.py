"""Directives, and the rest of the module."""

import pytest
from verify.pairs import edited, module

from regfit.ptx.reader import parse_module
from regfit.verify import Unproved, verify, verify_module

OUTSIDE = """
.global .u32 used = 1;
.global .u32 unused = 2;
.func callee() { st.global.u32 [used], 3; }
.entry other() { st.global.u32 [unused], 4; }
"""
WHOLE = module("call callee;", outside=OUTSIDE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ".maxnreg 32"),
        ("", ".maxntid 1024 .maxnreg 64"),
        ("", '.pragma "enable_smem_spilling";'),
        (".maxntid 256 .minnctapersm 2", ".maxntid 128, 1, 1 .maxnreg 255"),
        (".reqntid 32, 21", ".reqntid 32,21 .maxnreg 80 .minnctapersm 1"),
        (".maxntid 1024 .maxnreg 88", ".maxntid 1024 .maxnreg 88"),
    ],
)
def test_directives_that_may_change(old, new):
    verify(module(directives=old), module(directives=new), "k")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (".maxntid 128", "", "larger blocks"),
        (".maxntid 128", ".maxntid 128, 2", "larger blocks"),
        (".maxntid 128", ".maxntid 0", "positive"),
        (".reqntid 128", ".reqntid 64, 2", "reqntid"),
        (".reqntid 128", ".maxntid 128", "reqntid"),
        (".reqntid 128", ".reqntid 128 .maxntid 128", "conflicts"),
        ("", ".reqntid 128", "reqntid"),
        (".explicitcluster", "", "explicitcluster"),
        (".maxntid 1024", ".maxntid 1024 .maxnreg 65", "fail to launch"),
        (".reqntid 32, 21", ".reqntid 32, 21 .maxnreg 81", "fail to launch"),
    ],
)
def test_directives_that_may_not(old, new, reason):
    with pytest.raises(Unproved, match=reason):
        verify(module(directives=old), module(directives=new), "k")


@pytest.mark.parametrize("body", ["setmaxnreg.inc.sync.aligned.u32 232;", "call grow;"])
def test_setmaxnreg_fixes_the_entry_count(body):
    outside = ".func grow() { setmaxnreg.inc.sync.aligned.u32 232; }"
    original = module(body, ".maxnreg 168", outside)
    verify(original, module("pmevent 0;" + body, ".maxnreg 168", outside), "k")
    with pytest.raises(Unproved, match="setmaxnreg"):
        verify(original, module(body, ".maxnreg 128", outside), "k")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (".version 8.0", ".version 8.7"),
        ("used = 1", "used=/* one */1"),
        ("[unused], 4; }", "[unused],4;\r\n}"),
    ],
)
def test_changes_to_the_module_that_mean_nothing(old, new):
    verify_module(WHOLE, parse_module(edited(WHOLE.text, old, new)), ["k"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (".version 8.0", ".version 7.8"),
        ("sm_90a", "sm_90"),
        ("used = 1", "used = 5"),
        (".global .u32 used = 1;", ""),
        ("[used], 3", "[used], 5"),
        (".param .u32 count", ".param .u64 count"),
        (".visible .entry k", ".entry k"),
        (".entry k", ".entry renamed"),
    ],
)
def test_a_change_to_what_the_kernel_uses_is_refused(old, new):
    with pytest.raises(Unproved, match="rewrite of k"):
        verify(WHOLE, parse_module(edited(WHOLE.text, old, new)), "k")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("unused = 2", "unused = 5"),
        ("[unused], 4", "[unused], 5"),
        ("other()", "other() .maxnreg 32"),
        ("ret;\n}", "ret;\n} .global .u32 added;"),
    ],
)
def test_any_other_change_is_refused_for_the_whole_module(old, new):
    changed = parse_module(edited(WHOLE.text, old, new))
    verify(WHOLE, changed, "k")
    with pytest.raises(Unproved, match="outside the rewritten kernels"):
        verify_module(WHOLE, changed, ["k"])


def test_each_named_kernel_is_proved():
    changed = parse_module(edited(WHOLE.text, "[unused], 4", "[unused], 5"))
    with pytest.raises(Unproved, match="rewrite of other"):
        verify_module(WHOLE, changed, ["k", "other"])
