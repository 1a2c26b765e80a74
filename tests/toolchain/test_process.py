import os
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from regfit.errors import InputError, ToolError
from regfit.toolchain import ToolStopped, ToolTimeout, run_tool, stop_tools, tools_stopped


class Hang:
    """A tool that hangs in a child process. Both hold a pipe open, so its end shows that both are gone."""

    def __init__(self, script, folder):
        os.mkfifo(folder / "pipe")
        self.pipe = os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
        self.command = [script("hang", 'exec 3> "$1"\nsleep 120 &\nprintf x >&3\nwait'), folder / "pipe"]

    def _read(self):
        assert select.select([self.pipe], [], [], 60)[0]
        return os.read(self.pipe, 1)

    def started(self):
        return self._read() == b"x"

    def ended(self):
        return self._read() == b""


@pytest.fixture
def hang(script, tmp_path):
    tool = Hang(script, tmp_path)
    yield tool
    os.close(tool.pipe)


def test_output_status_and_arguments_pass_through(script):
    tool = script("a é/tool", 'printf "%s" "$1"; printf "\\377$EXTRA" >&2; exit 255')
    result = run_tool([tool, "$HOME; é"], env={"EXTRA": "!"})
    assert (result.returncode, result.stdout, result.stderr) == (255, "$HOME; é", "\ufffd!")


def test_a_timeout_kills_the_children_too(hang, monkeypatch):
    monkeypatch.setenv("REGFIT_TOOL_TIMEOUT", "2")
    with pytest.raises(ToolTimeout, match=r"within 2 s.*REGFIT_TOOL_TIMEOUT"):
        run_tool(hang.command)
    assert hang.started()
    assert hang.ended()


def test_ctrl_c_kills_the_children_too(hang):
    program = (
        "import signal, sys; from regfit.toolchain import run_tool;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); run_tool(sys.argv[1:])"
    )
    with subprocess.Popen([sys.executable, "-c", program, *hang.command], stderr=subprocess.PIPE) as user:
        assert hang.started()
        user.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in user.communicate()[1]
    assert hang.ended()


def test_ctrl_c_just_as_a_tool_starts_kills_it_too(hang, monkeypatch):
    start = subprocess.Popen

    def interrupted(*arguments, **options):
        process = start(*arguments, **options)
        assert hang.started()
        signal.raise_signal(signal.SIGINT)
        return process

    monkeypatch.setattr(subprocess, "Popen", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_tool(hang.command)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert hang.ended()


def test_a_workers_tool_can_be_stopped(hang):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_tool, hang.command)
        assert hang.started()
        stop_tools()
        assert isinstance(running.exception(), ToolStopped)
    assert hang.ended()


def test_queued_tools_do_not_start_while_stopping(hang):
    pool = ThreadPoolExecutor(1)
    jobs = [pool.submit(run_tool, hang.command) for _ in range(3)]
    assert hang.started()
    with tools_stopped():
        pool.shutdown()
    assert [type(job.exception()) for job in jobs] == [ToolStopped] * 3
    assert hang.ended()
    assert run_tool(["true"]).returncode == 0


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("ulimit -c 0; kill -SEGV $$", r"crashed \(SIGSEGV\)"),
        ("ulimit -c 0; sh -c 'kill -ABRT $$'; exit $?", r"crashed \(SIGABRT\)"),
        ("kill -KILL $$", "lack of memory"),
        ("exec ./no-such-program", "cannot be run.*no-such-program"),
    ],
)
def test_a_crash_is_one_clear_error(script, body, message):
    with pytest.raises(ToolError, match=message):
        run_tool([script("tool", body)])


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (b"#!/bin/sh\n", 0o644, "Permission denied"),
        (b"\x00\x01", 0o755, "Exec format error"),
        (b"#!/bin/sh\r\n", 0o755, "its interpreter does not exist"),
    ],
)
def test_a_file_that_cannot_run(tmp_path, content, mode, cause):
    (tmp_path / "tool").write_bytes(content)
    (tmp_path / "tool").chmod(mode)
    with pytest.raises(ToolError, match=f"cannot be run: {cause}"):
        run_tool([tmp_path / "tool"])


@pytest.mark.parametrize("setting", ["soon", "0", "-1", "nan"])
def test_a_bad_time_limit_is_named(monkeypatch, setting):
    monkeypatch.setenv("REGFIT_TOOL_TIMEOUT", setting)
    with pytest.raises(InputError, match="REGFIT_TOOL_TIMEOUT must be"):
        run_tool(["true"])


def test_the_time_limit_may_be_endless(monkeypatch):
    monkeypatch.setenv("REGFIT_TOOL_TIMEOUT", "inf")
    assert run_tool(["true"]).returncode == 0
