"""The baseline file. `format-1.json` is never edited: every release must read it."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regfit import InputError
from regfit.compare.baseline import baseline_of, read_baseline, write_baseline
from regfit.compare.ratchet import compared
from regfit.compare.records import Record
from regfit.diagnose.subject import Launch

FORMAT_1 = Path(__file__).with_name("format-1.json")
TEXT = FORMAT_1.read_text()


def test_format_1_is_read():
    baseline = read_baseline(FORMAT_1)
    assert baseline.ptxas == ("12.4.131", "13.0.88")
    assert baseline.records[2] == Record("old", None, "build.log", 20, None, None, None, None, None)
    figures = (64, 64, 80, 92, 40, 1024, 16, True, 256, 4, 128, 2048, ("vprintf", "walk"))
    assert baseline.records[3] == Record("relax", "sm_90", "relax.cu", *figures)


def test_it_is_written_the_same_in_whatever_order_the_kernels_come(tmp_path):
    baseline = read_baseline(FORMAT_1)
    write_baseline(tmp_path / "b.json", baseline_of(baseline.records[::-1] * 2, baseline.ptxas[::-1]))
    assert (tmp_path / "b.json").read_text() == TEXT


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps(json.loads(TEXT), indent=4, sort_keys=True).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "reformatted"],
)
def test_as_editors_save_it(tmp_path, data):
    (tmp_path / "b.json").write_bytes(data)
    assert read_baseline(tmp_path / "b.json") == read_baseline(FORMAT_1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1,', '"format": 2, "later": 1,', "format 2, and this regfit reads format 1; upgrade"),
        ('"format": 1,', '"schema": 1,', "is not a regfit baseline"),
        ('"format": 1,', '"format": true,', "is not a regfit baseline"),
        ('  "ptxas"', '<<<<<<< HEAD\n  "ptxas"', "b.json:3: has a merge conflict"),
        ('"blocks": 4}', '"blocks": 4},', "is not valid JSON"),
        ('"registers": 8,', '"registers": "8",', r'entry 1 \(.*fill.*"registers" cannot be "8"'),
        ('"registers": 8,', '"registers": 8, "registers": 9,', "'registers' twice"),
        ('"stack": 40', '"stack": -1', '"stack" cannot be -1'),
        ('"stack": 40', '"stak": 40', "unknown key 'stak'"),
        ('"stack": 40, ', "", r'entry 4 \(relax\) has no "stack"'),
        ('"threads": 128', '"threads": 0', '"threads" cannot be 0'),
        (TEXT, "[" * 100_000, "is not a regfit baseline"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "b.json").write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_baseline(tmp_path / "b.json")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(key=st.sampled_from(list(json.loads(TEXT)["kernels"][3])), value=SCALARS | st.lists(SCALARS))
def test_any_value_is_refused_or_can_be_compared(tmp_path_factory, key, value):
    document = json.loads(TEXT)
    document["kernels"] = [document["kernels"][3] | {key: value}]
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(document))
    try:
        (record,) = read_baseline(path).records
    except InputError as error:
        assert key in str(error)
    else:
        assert compared(record, record, Launch()).status == "same"
