"""Where `--html` writes, and where it refuses to."""

import json
import os
from pathlib import Path

import pytest

import regfit

LOG = "ptxas info    : Compiling entry function 'k' for 'sm_90'\nptxas info    : Used 40 registers\n"
COMMANDS = {
    "report": lambda page: ("report", "absent.cu", "--html", page),
    "explain": lambda page: ("explain", "absent.cu", "--html", page),
    "fit": lambda page: ("fit", "absent.cu", "--registers=32", "-o", "out.ptx", "--html", page),
    "tune": lambda page: ("tune", "--html", page, "--", "./absent"),
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("build.log").write_text(LOG)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("page", "problem"),
    [
        ("build.log", "the page's name must end in .html"),
        ("link.html", "the file that it links to must end in .html"),
        ("folder.html", "is a folder"),
        ("nowhere/page.html", "cannot be written: its folder does not exist"),
        ("n" * 300 + ".html", "cannot be written: File name too long"),
    ],
    ids=["suffix", "link", "folder", "no-folder", "long"],
)
def test_the_path_is_checked_before_the_input_is_read(cli, command, page, problem):
    Path("link.html").symlink_to("build.log")
    Path("folder.html").mkdir()
    done = cli(*COMMANDS[command](page))
    assert done.returncode == 2
    assert f"{page}: {problem}" in done.stderr
    assert Path("build.log").read_text() == LOG


def test_an_input_is_never_replaced(cli):
    os.link("build.log", "saved.html")
    assert "is an input" in cli("report", "build.log", "--html", "saved.html").stderr
    assert "is an input" in cli("tune", "--html", "saved.html", "--", "./absent", "saved.html").stderr
    with pytest.raises(regfit.InputError, match="is an input"):
        regfit.write_html(regfit.report("saved.html"), "./saved.html")
    assert Path("saved.html").read_text() == LOG


@pytest.mark.parametrize("command", ["report", "explain"])
def test_the_page_comes_beside_the_usual_output_and_is_the_same_every_time(cli, command):
    done = cli(command, "build.log", "--json", "--html", "first.html")
    assert json.loads(done.stdout)["kernels"][0]["registers"] == 40
    assert done.stderr == "Wrote first.html\n"
    assert cli(command, "build.log", "--html", "second.html").stdout == cli(command, "build.log").stdout
    assert Path("first.html").read_bytes() == Path("second.html").read_bytes()
    assert f"<title>regfit {command}: build.log" in Path("first.html").read_text()


def test_a_failed_run_leaves_the_old_page(cli):
    Path("page.html").write_text("old")
    assert cli("report", "build.log", "--kernel=absent", "--html", "page.html").returncode == 2
    assert Path("page.html").read_text() == "old"
