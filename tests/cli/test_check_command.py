"""`check` and `diff` as a user meets them."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "cases"
BOUNDS = CASES / "launch-bounds-force-spills"
CHECK = ("check", "--arch", "sm_80", "--baseline", "baseline.json")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("launch-bounds-force-spills", ["relax", "Spills rose", "set by `__launch_bounds__(256, 4)`"]),
        ("dynamic-index-local-array", ["tally", "stack rose from 0 to 64", "local-array", "kernel.cu:6"]),
    ],
)
def test_a_baseline_from_the_fixed_twin_fails_the_kernel(cli, case, words):
    assert cli(*CHECK, CASES / case / "fixed.cu", "--update").returncode == 0
    assert cli(*CHECK, CASES / case / "fixed.cu").returncode == 0
    result = cli(*CHECK, CASES / case / "kernel.cu", "--markdown", "check.md", "--sarif", "check.sarif")
    assert result.returncode == 1
    assert [word for word in words if word not in result.stdout] == []
    for output in ("check.md", "check.sarif"):
        assert all(word in Path(output).read_text("utf-8") for word in words[:2])


def test_the_document_keeps_to_the_contract(cli):
    cli(*CHECK, BOUNDS / "fixed.cu", "--update")
    document = json.loads(cli(*CHECK, BOUNDS / "kernel.cu", "--json").stdout)
    assert (document["schema"], document["passed"], document["removed"]) == (1, False, [])
    (kernel,) = document["kernels"]
    reported = cli("report", BOUNDS / "kernel.cu", "--arch", "sm_80", "--no-rebuild", "--json")
    assert json.loads(reported.stdout)["kernels"][0].items() <= kernel.items()
    assert (kernel["status"], kernel["old"]["blocks_per_sm"], kernel["new"]["registers"]) == ("worse", 3, 64)
    assert [cause["code"] for cause in kernel["causes"]] == ["limit", "spills"]


def test_a_lost_step_names_the_ptxas_and_the_peak(cli):
    case = CASES / "over-unrolling"
    cli(*CHECK, case / "fixed.cu", "--update")
    baseline = json.loads(Path("baseline.json").read_text())
    Path("baseline.json").write_text(json.dumps(baseline | {"ptxas": ["11.8.89"]}))
    output = cli(*CHECK, case / "kernel.cu").stdout
    assert "the baseline is from 11.8.89" in output
    assert "live registers hold loaded values from line 9" in output


def test_a_build_that_fails_records_nothing(cli):
    source = CASES / "smem-spilling-dynamic-smem/kernel.cu"
    result = cli(*CHECK, source, "--update")
    assert result.returncode == 1
    assert "smem-spilling-rejected" in result.stdout
    assert not Path("baseline.json").exists()


def test_diff_succeeds_whatever_changed(cli):
    result = cli("diff", BOUNDS / "fixed.cu", BOUNDS / "kernel.cu", "--arch", "sm_80", "--markdown", "-")
    assert result.returncode == 0
    assert result.stdout.startswith("### regfit diff\n")
    assert "| **worse** | `relax` | `sm_80` | 71 → 64 |" in result.stdout


def test_each_side_of_a_diff_takes_its_own_flags(cli):
    source = CASES / "ndebug-raises-registers/kernel.cu"
    result = cli("diff", source, source, "--arch", "sm_86", "--new-flags", "-DNDEBUG", "--json")
    (kernel,) = json.loads(result.stdout)["kernels"]
    assert kernel["registers"] > kernel["old"]["registers"]
    assert [cause["code"] for cause in kernel["causes"][:2]] == ["flags", "asserts-removed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*CHECK, "k.cu"), "baseline.json: does not exist"),
        (("check", "k.cu"), "--baseline"),
        (("check", "k.cu", "--baseline", "no/b.json", "--update"), "its folder does not exist"),
        ((*CHECK, "k.cu", "--update", "--config", "no.toml"), "no.toml: cannot be read"),
        ((*CHECK, "k.cu", "--sarif", "baseline.json"), "would be overwritten"),
        ((*CHECK, "--markdown", "k.cu", "j.cu"), "its name is not that of a report"),
        ((*CHECK, "k.cu", "--sarif", "-"), "only one of"),
        (("diff", "no.ptx", "k.cu"), "(in the old build)"),
        (("diff", "k.cu", "k.cu", "--old-flags", "'"), "--old-flags cannot be split"),
    ],
)
def test_bad_input(cli, arguments, message):
    Path("k.cu").write_text("")
    result = cli(*arguments, "--json")
    assert result.returncode == 2
    assert message in json.loads(result.stdout)["error"]
