"""All of `tune`, with the real hook and ptxas, on the pretend driver in pretend/driver.cpp."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

import pytest

from regfit.config import read_config

KERNEL = Path(__file__).with_name("pretend") / "advance.cu"
HALF_THE_REGISTERS = 32
"""The program's blocks have 1024 threads, so its occupancy steps end at 32 and 64. The default is 56."""


def checksum(program, *arguments, **options):
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=True, **options).stdout


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def process_in(printed):
    return int(re.search(r"process (\d+)", printed)[1])


def test_the_fastest_budget_is_found_saved_and_applied(tune, pretend, tmp_path):
    tuned = tune("--save", "--", pretend, "plain", env={"PRETEND_FAST": HALF_THE_REGISTERS})
    assert tuned.status == 0
    assert tuned.printed.count(checksum(pretend, "plain")) == 1
    kernel = tuned.kernel("advance")
    assert (kernel["verdict"], kernel["share"], kernel["launches"]) == ("faster", 1, 3)
    assert kernel["speed_up"] == pytest.approx(2)
    assert kernel["best"]["attribute"] == "__maxnreg__(32)"
    assert {variant["kind"] for variant in kernel["variants"]} == {"knobs", "rewritten"}
    # A variant that did not see the program's `gain` would have differed.
    assert all(variant["identical"] for variant in kernel["variants"])

    (rule,) = read_config(tmp_path / "regfit.toml").rules
    assert (rule.match, rule.recipe) == ("advance", "v1: bounds(registers=32)")
    source = shutil.copy(KERNEL, tmp_path)
    command = [sys.executable, "-m", "regfit", "nvcc", "-arch=sm_90", "-cubin", "-Xptxas", "-v", source]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Used 32 registers" in log
    assert "again" not in log  # the recipe was not taken for stale


@pytest.mark.parametrize(
    ("fault", "tolerance", "verdict", "advice"),
    [
        ("PRETEND_ROUNDED", [], "keep-default", "--tolerance 1e-7"),
        ("PRETEND_ROUNDED", ["--tolerance", 1e-7], "faster", None),
        ("PRETEND_STRAY", ["--tolerance", 0.5], "keep-default", None),
    ],
)
def test_a_variant_counts_only_if_its_memory_matches(tune, pretend, fault, tolerance, verdict, advice):
    environment = dict.fromkeys(("PRETEND_FAST", fault), HALF_THE_REGISTERS)
    tuned = tune(*tolerance, "--", pretend, "plain", env=environment)
    kernel = tuned.kernel("advance")
    assert kernel["verdict"] == verdict
    assert checksum(pretend, "plain") in tuned.printed
    if verdict == "keep-default":
        (finding,) = kernel["findings"]
        assert "2.00× faster" in finding["message"]
        assert advice in finding["fix"] if advice else finding["fix"] is None


@pytest.mark.parametrize(
    ("mode", "environment", "reason"),
    [("managed", {}, "managed memory"), ("plain", {"PRETEND_DRIFT": 1}, "does not repeat")],
)
def test_what_cannot_be_replayed_is_skipped_and_the_program_goes_on(tune, pretend, mode, environment, reason):
    tuned = tune("--", pretend, mode, env=environment)
    kernel = tuned.kernel("advance")
    assert (tuned.status, kernel["verdict"]) == (0, "skipped")
    assert reason in kernel["findings"][0]["message"]
    assert "checksum" in tuned.printed


def test_without_ptx_the_program_runs_once_and_the_flag_is_named(tune, pretend, pretend_folder):
    tuned = tune("--", pretend, "plain", pretend_folder / "advance.cubin")
    assert tuned.printed.count("checksum") == 1
    assert "-arch=compute_90" in tuned.kernel("advance")["findings"][0]["fix"]


def test_a_full_gpu_saves_only_what_the_arguments_reach(tune, pretend):
    tuned = tune("--seconds", 0.01, "--", pretend, "plain", env={"PRETEND_FULL": 1})
    comparison = tuned.kernel("advance")["comparison"]
    assert (comparison["is_all"], comparison["compared_bytes"]) == (False, 1001 * 4 + 16 + 4)
    assert tuned.codes("advance") == ["out-of-time"]
    assert checksum(pretend, "plain") in tuned.printed


def test_both_runs_read_the_same_input(tune, pretend, tmp_path):
    (tmp_path / "input").write_text("7.5\n")
    with (tmp_path / "input").open() as file:
        tuned = tune("--seconds", 0.01, "--", pretend, "input", stdin=file)
    assert checksum(pretend, "input", input="7.5") in tuned.printed
    piped = tune("--", pretend, "input", input="7.5")
    assert (piped.status, piped.kernel("advance")["verdict"]) == (1, "skipped")
    assert "pipe" in piped.kernel("advance")["findings"][0]["fix"]


def test_a_faulting_variant_is_named_and_the_program_stopped(tune, pretend):
    tuned = tune("--save", "--", pretend, "plain", env={"PRETEND_FAULT": HALF_THE_REGISTERS})
    assert (tuned.status, tuned.codes(), tuned.document["saved"]) == (1, ["gpu-fault"], None)
    assert re.search(r"registers=32.*CUDA_ERROR_ILLEGAL_ADDRESS", tuned.document["findings"][0]["message"])
    assert tuned.kernel("advance")["verdict"] == "unfinished"
    assert "checksum" not in tuned.printed
    assert is_gone(process_in(tuned.printed))


def test_a_crash_keeps_the_results(tune, pretend):
    tuned = tune("--seconds", 0.01, "--", pretend, "crash")
    assert tuned.status == 1
    assert "SIGSEGV" in tuned.document["findings"][0]["message"]
    assert tuned.kernel("advance")["verdict"] == "keep-default"


def test_watch_tunes_a_program_that_never_ends(tune, pretend):
    tuned = tune("--watch", 0.5, "--seconds", 0.01, "--", pretend, "forever")
    assert (tuned.status, tuned.kernel("advance")["verdict"]) == (0, "keep-default")
    assert is_gone(process_in(tuned.printed))


def processes_in(folder):
    """Those that work in `folder`, as regfit and all that it starts do."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(int(process.name))
    return found


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_search_leaves_no_process_and_no_file(pretend, tmp_path_factory, number):
    scratch = tmp_path_factory.mktemp("s")
    command = [sys.executable, "-m", "regfit", "tune", "--", pretend, "plain"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=os.environ | {"TMPDIR": str(scratch)}, cwd=scratch, **pipes
    ) as running:
        assert "process" in running.stderr.readline()
        while len(processes_in(scratch)) < 3:  # regfit, the program, and a worker
            assert running.poll() is None
            time.sleep(0.01)
        running.send_signal(number)
        output, errors = running.communicate()
    assert (running.returncode, errors) == (128 + number, "")
    assert number == signal.SIGTERM or ("Unfinished" in output and "Interrupted" in output)
    assert (processes_in(scratch), [*scratch.iterdir()]) == ([], [])


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (
            ["--", "PROGRAM", "plain"],
            {"PRETEND_NO_DEVICE": 1},
            "none can be used: cuInit gave CUDA_ERROR_NO_DEVICE",
        ),
        (["--", "PROGRAM", "plain"], {"PRETEND_PROFILER": 1}, "one profiler at a time"),
        (["--", "PROGRAM", "idle"], {}, "launched no kernel"),
        (
            ["--", "sh", "-c", "exit 3"],
            {},
            "exited with status 3, and launched no kernel (it never started CUDA)",
        ),
        (["--", "./missing"], {}, "./missing: cannot be run: No such file"),
        (
            ["--kernel", "retreat*", "--", "PROGRAM", "plain"],
            {},
            "no kernel matches 'retreat*'; it launched advance",
        ),
    ],
)
def test_what_stops_tuning_altogether_exits_with_2(tune, pretend, arguments, environment, message):
    tuned = tune(*(pretend if argument == "PROGRAM" else argument for argument in arguments), env=environment)
    assert tuned.status == 2
    assert message in tuned.document["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the program"),
        (["./app"], "put -- before the program"),
        (["--tolerance", "nan", "--", "app"], "--tolerance"),
        (["--tolerance", "-1", "--", "app"], "--tolerance"),
        (["--seconds", "0", "--", "app"], "--seconds"),
        (["--watch", "inf", "--", "app"], "--watch"),
        (["--top", "0", "--", "app"], "--top"),
        (["--config", "no/such/folder.toml", "--", "app"], "folder"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(cli, arguments, message):
    result = cli("tune", *arguments)
    assert result.returncode == 2
    assert message in result.stderr


def test_the_python_call_leaves_its_arrays_as_they_were(pretend):
    script = """
import sys, pathlib, numpy as np, regfit
from regfit.measure.driver import LocalDriver

class Array:
    def __init__(self, content):
        self.address, self.content = driver.get("cuMemAlloc_v2", content.nbytes), content.tobytes()
        driver.do("cuMemcpyHtoD_v2", self.address, self.content, content.nbytes)
        self.__cuda_array_interface__ = content.__array_interface__ | {"data": (self.address, False)}

driver = LocalDriver()
values = Array(np.arange(100, dtype=np.float32))
table = Array(np.array([values.address, 0], np.uint64))
work = np.array([table.address, 100], np.uint64)
code = pathlib.Path(sys.argv[1])
print(regfit.tune_kernel(code, 4, (32, 32), [work], variables={"gain": np.float32(3)}, also=[values]))
print(driver.read(values.address, 400) == values.content)
"""
    command = [sys.executable, "-c", script, KERNEL]
    done = subprocess.run(command, env=os.environ | {"PRETEND_FAST": "32"}, capture_output=True, text=True)
    assert done.stdout == "advance: 2.00× faster at 32 registers, with __maxnreg__(32)\nTrue\n", done.stderr


@pytest.mark.skipif(bool(find_library("cuda")), reason="needs a machine without an NVIDIA driver")
def test_without_a_driver_there_is_one_message_and_the_program_is_not_run(cli, tmp_path):
    result = cli("tune", "--", "touch", tmp_path / "ran")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "no NVIDIA driver" in result.stderr
    assert not (tmp_path / "ran").exists()
