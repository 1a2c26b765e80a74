"""Excerpts of logs, and logs as loggers and build tools pass them on."""

import json
import re

import pytest

import regfit
from benchmarks.long_lines import PIECES, long_line
from regfit.errors import InputError

LOG = """\
ptxas warning : Registers are spilled to local memory in function 'a', 24 bytes spill stores, 28 bytes spill loads
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'a' for 'sm_80'
ptxas info    : Function properties for a
    16 bytes stack frame, 24 bytes spill stores, 28 bytes spill loads
ptxas info    : Used 40 registers, used 1 barriers, 512 bytes smem
ptxas info    : Compiling entry function 'b' for 'sm_80'
ptxas info    : Function properties for b
    32 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 44 registers, used 1 barriers
"""  # noqa: E501
LINES = LOG.splitlines()
WHOLE = [("a", 40, 16, 24), ("b", 44, 32, 0)]
NAMELESS = "(unnamed kernel)"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "build.log").write_text(text)
        return tmp_path / "build.log"

    return save


@pytest.fixture
def rows(saved):
    def read(text):
        kernels = regfit.report(saved(text)).kernels
        return sorted(((k.name, k.registers, k.stack_bytes, k.spill_store_bytes) for k in kernels), key=str)

    return read


def grep(pattern):
    return "\n".join(line for line in LINES[1:] if re.search(pattern, line))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (grep("stack|Used"), [(NAMELESS, *row[1:]) for row in WHOLE]),
        (grep("stack"), [(NAMELESS, None, 16, 24), (NAMELESS, None, 32, 0)]),
        (grep("properties|stack|Used"), WHOLE),
        (grep("properties|stack"), [("a", None, 16, 24), ("b", None, 32, 0)]),
        (grep("Compiling|stack"), [("a", None, 16, 24), ("b", None, 32, 0)]),
        (grep("properties|Used"), [("a", 40, None, None), ("b", 44, None, None)]),
        (LINES[0] + "\n" + grep("Compiling|Used"), [("a", 40, None, 24), ("b", 44, None, None)]),
        ("\n".join(LINES[:-1]), [WHOLE[0], ("b", None, 32, 0)]),
        ("\n".join(LINES[4:]), [(NAMELESS, 40, 16, 24), WHOLE[1]]),
        (
            "\n".join(LINES[n] for n in (3, 4, 7, 8))
            + "\nptxas info    : Used 27 registers, 88 bytes cmem[0]",
            [(NAMELESS, 27, None, None), ("a", None, 16, 24), ("b", None, 32, 0)],
        ),
        ("Used 40 registers, 512 bytes smem", [(NAMELESS, 40, None, None)]),
        ("I see 24 bytes spill stores, 28 bytes spill loads here", [(NAMELESS, None, None, 24)]),
        (f"{LINES[0]}\n{LINES[0]}\n{LINES[0].replace('24', '8')}", [("a", None, None, n) for n in (24, 8)]),
        (
            f"ptxas warning : Local memory used for function 'a', size of stack frame: 16 bytes\n{LINES[0]}",
            [("a", None, 16, 24)],
        ),
    ],
    ids=range(14),
)
def test_an_excerpt_gives_the_figures_that_it_has(rows, text, expected):
    assert rows(text) == expected


def test_interleaved_figures_without_headings_are_refused(rows):
    with pytest.raises(InputError, match="interleaved"):
        rows("\n".join(LINES[n] for n in (4, 8, 5, 9)))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"level": "info", "msg": LOG, "pid": 7}),
        json.dumps({"log": json.dumps({"msg": LOG})}),
        "\n".join(json.dumps({"msg": line, "time": 1.5}) for line in LINES),
        "\n".join(f'level=info msg="{line}" job=build' for line in LINES),
        f"CalledProcessError: {LOG.encode()!r}",
        "RuntimeError(" + repr(f'"nvcc" said:\n{LOG}') + ")",
        "Jan  1 10:00:00 host make[7]: " + LOG.replace("\n", "#012"),
        "\n".join(f"  {line} [C:\\new\\k.vcxproj]" for line in LINES),
        "\n".join(f"2025-01-01T10:00:00.1Z > {line}" for line in LINES).replace("'", "&#39;"),
        re.sub(r"ptxas \w+ +: ", "", LOG),
    ],
    ids=range(10),
)
def test_a_logger_changes_nothing(rows, text):
    assert rows(text) == WHOLE


@pytest.mark.parametrize(
    "label", ["#{} 4.2 ", "{}: ", "gpu-{}  | ", "[rank{}]: ", "[1,{}]<stderr>:", "(Worker pid={}) "]
)
def test_jobs_that_run_at_once_are_told_apart(rows, label):
    pairs = zip(LINES[2:6], LINES[6:], strict=True)
    assert rows("".join(f"{label.format(1)}{a}\n{label.format(2)}{b}\n" for a, b in pairs)) == WHOLE


def test_the_drivers_linker_prints_no_tools_name(rows):
    text = "info    : Function properties for 'k':\ninfo    : used 32 registers, 0 stack, 0 bytes smem\n"
    assert rows(text) == [("k", 32, 0, 0)]


@pytest.mark.parametrize("width", range(48, 90, 3))
def test_an_error_that_was_wrapped_within_its_name(saved, width):
    name = "k" * 130
    error = f"ptxas error   : Entry function '{name}' uses too much shared data (0xc5c0 bytes, 0xc000 max)"
    wrapped = "".join(f"    {error[at : at + width]}\n" for at in range(0, len(error), width))
    [finding] = regfit.report(saved(wrapped + "make: *** Error 255\n")).findings
    assert f"`{name}` has 50,624 bytes" in finding.message


def test_a_message_goes_with_the_architecture_that_it_was_printed_for(saved):
    note = "ptxas info    : (C7517) warpgroup.wait is injected in around line 9 by compiler in function 'b'\n"
    report = regfit.report(saved(LOG + note + LOG.replace("sm_80", "sm_90a")))
    assert [k.arch for k in report.kernels for f in k.findings if f.code == "wgmma-sync-added"] == ["sm_90a"]


def test_a_device_functions_spills_are_mentioned(saved):
    report = regfit.report(saved(f"{LOG}ptxas info    : Function properties for f\n{LINES[4]}\n"))
    assert len(report.kernels) == 2
    assert "f (24/28)" in report.notes[0]


@pytest.mark.parametrize("command", ["report", "explain"])
def test_an_unknown_count_is_null_and_shown_as_such(saved, cli, command, tmp_path):
    path = saved(LINES[0])
    [kernel] = json.loads(cli(command, path, "--arch=sm_80", "--threads=128", "--json").stdout)["kernels"]
    assert [kernel[key] for key in ("registers", "limit", "occupancy", "shared_bytes")] == [None] * 4
    assert [finding["code"] for finding in kernel["findings"]] == ["spills"]
    shown = cli(command, path, "--html", tmp_path / "page.html")
    assert shown.returncode == 0
    assert not re.search(r"None|\b0 registers", shown.stdout)


@pytest.mark.parametrize("text", ["\n".join(LINES[:-1]), "ptxas warning : Pragma 'x' unsupported"])
def test_nothing_is_compared_without_a_count(saved, cli, tmp_path, text):
    baseline = f"--baseline={tmp_path / 'baseline.json'}"
    assert cli("check", saved(LOG), baseline, "--update").returncode == 0
    path = saved(text)
    for arguments in (["check", path, baseline], ["check", path, baseline, "--update"], ["diff", path, path]):
        assert cli(*arguments).returncode == 2


@pytest.mark.parametrize("piece", PIECES)
def test_one_long_line_is_refused(saved, piece):
    with pytest.raises(InputError):
        regfit.report(saved(long_line(piece)))
