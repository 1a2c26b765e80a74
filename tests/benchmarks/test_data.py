"""The files of benchmarks/data have the form that the scripts write, and agree with the manual."""

import csv
import re
import statistics
from pathlib import Path

import pytest

import regfit
from benchmarks import corpus, programs, results, shipped, tuning_results
from benchmarks.manifest import Variant
from benchmarks.measurement import Measurement
from benchmarks.suite import FULL_SUITE, SUITE
from benchmarks.tables import write_csv
from regfit.tuning.trials import LEAST_GAIN

ROOT = Path(__file__).parents[2]
DATA = ROOT / "benchmarks" / "data"
MEASUREMENT = Measurement(1.5, 0, True, 64, 8)


def rows_of(name):
    with (DATA / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def words_of(page):
    return " ".join((ROOT / page).read_text().replace("**", "").split())


def speed_ups(rows, kernels):
    return [float(row["baseline_ms"]) / float(row["regfit_ms"]) for row in rows if row["kernel"] in kernels]


def test_the_summary_of_speed_follows_from_its_rows():
    built = [row for row in rows_of("speed") if row["speed_up"]]
    as_shipped = [row for row in built if row["budget"] == "as shipped"]
    spilling = [
        row
        for row in built
        if row not in as_shipped and int(row["baseline_spill_stores"]) + int(row["baseline_spill_loads"])
    ]
    for title, rows, unit in (("Baseline spills", spilling, "pairs"), ("As shipped", as_shipped, "kernels")):
        groups = (speed_ups(rows, kernels) for kernels in (SUITE, FULL_SUITE))
        cells = (f"{statistics.geometric_mean(group):.2f}× ({len(group)} {unit})" for group in groups)
        assert f"| {title} | {' | '.join(cells)} |" in words_of("docs/benchmarks.md")
    core = speed_ups(spilling, SUITE)
    assert f"{statistics.geometric_mean(core):.2f}× faster" in words_of("README.md")
    assert f"{len(core)} pairs, from {min(core):.2f}× to {max(core):.2f}×" in words_of("README.md")


def test_the_totals_of_spills_follow_from_their_rows():
    rows = rows_of("shipped")
    columns = [[int(row[field]) for row in rows] for field in shipped.SpillStores._fields]
    page = words_of("docs/benchmarks.md")
    assert f"| All {len(rows)} | {' | '.join(f'{sum(column):,}' for column in columns)} |" in page
    assert f"| Kernels without spills | {' | '.join(str(column.count(0)) for column in columns)} |" in page


def test_the_gains_of_whole_programs_are_those_of_their_rows():
    page = (ROOT / "docs" / "benchmarks.md").read_text()
    for row in rows_of("programs"):
        assert re.search(rf"\| `{row['program']}` \|.*\| {row['measured']}× \| {row['claimed']}× \|", page)


def test_the_gains_of_real_programs_follow_from_their_rows():
    rows, page, readme = rows_of("hecbench"), words_of("docs/benchmarks.md"), words_of("README.md")

    def means(column, chosen=rows):
        return statistics.geometric_mean(float(row[column]) for row in chosen)

    columns, others = ("measured", "fixed_measured"), [row for row in rows if row["program"] != "base64e"]
    for title, figures in (
        ("nvcc's build", [means(column) for column in columns]),
        ("`base64e`", [means(column, others) for column in columns]),
        ("search found", [means(column) / means("knobs") for column in columns]),
    ):
        assert f"{title} | {figures[0]:.2f}× | {figures[1]:.2f}× |" in page
    assert f"{means('measured'):.2f}× faster" in readme
    assert f"the mean is {means('measured', others):.2f}×" in readme
    gained = sum(float(row["measured"]) >= LEAST_GAIN for row in rows)
    assert all(f"{gained} of the {len(rows)} gained" in text for text in (page, readme))
    for row in (row for row in rows if row["recipe"]):
        measured, claimed, fixed = (float(row[name]) for name in ("measured", "claimed", "fixed_measured"))
        assert float(row["default_ms"]) / float(row["tuned_ms"]) == pytest.approx(measured, abs=0.001)
        cells = rf"{measured:.2f}× \| {claimed:.2f}× \|[^|]*\| {fixed:.2f}×"
        assert re.search(rf"\| `{row['program']}` \| {cells} \|", page)


def test_the_gains_of_tuning_follow_from_their_rows():
    rows, page = rows_of("tuning"), words_of("docs/benchmarks.md")
    for title, kernels in (("Core suite", SUITE), ("Whole suite", FULL_SUITE)):
        own = [row for row in rows if row["kernel"] in kernels]
        over_default, over_knobs = (
            statistics.geometric_mean(float(row[side]) / float(row["regfit_ms"]) for row in own)
            for side in ("default_ms", "knobs_ms")
        )
        assert f"| {title} | {over_default:.2f}× | {over_knobs:.2f}× |" in page


def speed_record():
    timed = results.Timed(Variant("label", "a.cubin", 64, 0, 0, 0), MEASUREMENT)
    return results.as_record(results.Pair("k", 64, timed, timed, timed, False, ()))


def tuning_record():
    tuning = regfit.KernelTuning("k", "k", "keep-default")
    return tuning_results.as_record(tuning_results.Row("k", tuning, *[MEASUREMENT] * 3))


def corpus_record():
    [kernel] = regfit.fit(ROOT / "examples" / "threads" / "gather.ptx", registers=40).kernels
    return corpus.Row("k", kernel, [], [], 1).record


RECORDS = {
    "speed": speed_record,
    "tuning": tuning_record,
    "shipped": lambda: shipped.SpillStores(5, 4, 3, 2, 1).record("k"),
    "corpus": corpus_record,
    "programs": lambda: programs.Row("k", regfit.KernelTuning("k", "k", "keep-default"), 2, 1, True).record,
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_script_writes_the_columns_of_its_file(name, tmp_path):
    write_csv(tmp_path / "rows.csv", [RECORDS[name]()], "card", "13.0.88")
    header, row = (tmp_path / "rows.csv").read_text().splitlines()
    assert header.split(",") == list(rows_of(name)[0])
    assert row.startswith("k,")
    assert row.endswith(",card,13.0.88")
