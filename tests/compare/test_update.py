"""What `update` replaces and what it keeps, and the budgets. Logs stand for builds, as they are quickest."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import regfit
from regfit.compare.baseline import read_baseline

BASELINE = Path("baseline.json")


def update(*inputs, **options):
    return regfit.check(*inputs, baseline=BASELINE, update=True, **options)


def check(*inputs, **options):
    return regfit.check(*inputs, baseline=BASELINE, **options)


def entries():
    return [(r.kernel, r.arch, r.file, r.registers) for r in read_baseline(BASELINE).records]


def test_a_missing_baseline_is_an_error_and_is_not_made(log):
    with pytest.raises(regfit.InputError, match="does not exist; record a baseline with --update"):
        check(log("a.log", k=(32, 0)))
    assert not BASELINE.exists()


def test_the_ratchet_tightens_only_on_update(log):
    assert update(log("a.log", k=(64, 80))).passed
    recorded = BASELINE.read_bytes()
    assert check(log("a.log", k=(64, 8))).kernels[0].status == "better"
    assert BASELINE.read_bytes() == recorded
    assert check(log("a.log", k=(64, 40))).passed
    update(log("a.log", k=(64, 8)))
    assert not check(log("a.log", k=(64, 40))).passed
    assert update("a.log").passed
    assert check("a.log").passed


def test_a_removed_kernel_passes_and_update_drops_it(log):
    update(log("a.log", j=(16, 0), k=(32, 0)))
    result = check(log("a.log", k=(32, 0)))
    assert result.passed
    assert [(k.name, k.status) for k in result.kernels] == [("j", "removed"), ("k", "same")]
    update("a.log")
    assert entries() == [("k", "sm_80", "a.log", 32)]


def test_update_keeps_other_kernels_and_architectures(log):
    update(log("a.log", j=(16, 0), k=(32, 0)))
    update(log("a.log", "sm_90", j=(17, 0), k=(33, 0)), arch="sm_90")
    update(log("a.log", j=(99, 0), k=(30, 0)), kernel="k")
    assert [(name, arch, registers) for name, arch, _, registers in entries()] == [
        ("j", "sm_80", 16),
        ("j", "sm_90", 17),
        ("k", "sm_80", 30),
        ("k", "sm_90", 33),
    ]


@pytest.mark.parametrize("kernel", [None, "init"])
def test_update_keeps_another_file_that_shares_a_kernel(log, kernel):
    update(log("a.log", init=(16, 0), k=(32, 0)))
    before = entries()
    update(log("b.log", init=(20, 0)), kernel=kernel)
    assert entries() == sorted([*before, ("init", "sm_80", "b.log", 20)])


def test_parallel_updates_lose_nothing(log):
    logs = [log(f"{name}.log", **{name: (32, 0)}) for name in "abcdefgh"]
    with ThreadPoolExecutor(len(logs)) as pool:
        list(pool.map(update, logs))
    assert [file for _, _, file, _ in entries()] == logs


def test_update_follows_a_renamed_file(log):
    update(log("a.log", j=(16, 0), k=(32, 0)))
    update(log("b.log", j=(16, 0), k=(30, 0)))
    assert entries() == [("j", "sm_80", "b.log", 16), ("k", "sm_80", "b.log", 30)]


def test_files_of_one_name_stay_apart_when_only_one_is_given(log):
    update(log("x/a.log", k=(64, 80)), log("y/a.log", k=(32, 0)))
    assert not check(log("y/a.log", k=(64, 80))).passed
    update(log("y/a.log", k=(30, 0)))
    assert entries() == [("k", "sm_80", "x/a.log", 64), ("k", "sm_80", "y/a.log", 30)]


def test_a_check_that_compared_nothing_says_so(log):
    update(log("a.log", k=(32, 0)))
    (note,) = check(log("a.log", "sm_90", k=(32, 0))).notes
    assert note == "nothing was compared: none of these kernels is in the baseline, which is for sm_80"


@pytest.mark.parametrize("text", ['{"format": 2}', "__global__ void k() {}", "<<<<<<< HEAD\n"])
def test_update_overwrites_nothing_that_it_cannot_read(log, text):
    BASELINE.write_text(text)
    with pytest.raises(regfit.InputError):
        update(log("a.log", k=(32, 0)))
    assert BASELINE.read_text() == text


def test_an_update_that_changes_nothing_leaves_the_file_as_it_is(log):
    update(log("a.log", k=(32, 0)))
    BASELINE.write_bytes(windows := BASELINE.read_bytes().replace(b"\n", b"\r\n"))
    update("a.log")
    assert BASELINE.read_bytes() == windows


@pytest.mark.parametrize(
    ("rule", "figures", "miss"),
    [
        ("registers = 64", (64, 0), None),
        ("registers = 64", (65, 0), "is 64 registers, and the kernel has 65"),
        ("registers = 64", (64, 8), "allows no spills"),
        ("registers = 64\nallow_spills = true", (64, 8), None),
        ('registers = 64\narch = "sm_90"', (65, 0), None),
        ("threads = 256\nblocks = 4", (64, 0), None),
        ("threads = 256\nblocks = 4", (65, 0), "is 4 blocks of 256 threads per SM, and the kernel gets 3"),
        ("threads = 256\nblocks = 4\ndynamic_smem = 65536", (64, 0), "the kernel gets 2"),
        ("keep_occupancy = true", (64, 8), "allows no spills"),
    ],
)
def test_a_budget_holds_whatever_the_baseline_says(log, rule, figures, miss):
    Path("regfit.toml").write_text(f'# Budgets\n[[kernel]]\nmatch = "k"\n{rule}\n')
    assert update(log("a.log", k=figures)).passed == (miss is None)
    result = check("a.log")
    assert result.passed == (miss is None)
    for change in result.kernels[0].changes:
        assert "`regfit.toml:2`" in change.message
        assert miss in change.message
    assert check("a.log", budgets=False).passed


def test_rules_that_cannot_work_are_pointed_out(log):
    Path("regfit.toml").write_text('[[kernel]]\nmatch = "kk"\nblocks = 4\n')
    assert update(log("a.log", k=(32, 0))).notes == ("regfit.toml has rules that match no kernel here: kk",)
    with pytest.raises(regfit.InputError, match=r"regfit\.toml:1: kk declares no block size"):
        check(log("a.log", kk=(32, 0)))
