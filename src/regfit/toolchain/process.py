"""Run a tool under a time limit, and leave none of its processes behind."""

import atexit
import contextlib
import math
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from regfit.errors import InputError, ToolError

DEFAULT_TIMEOUT = 900.0
_LONGEST_TIMEOUT = 2e6  # poll() counts milliseconds in 32 bits
_SHELL_CANNOT_RUN = (126, 127)
_SHELL_SIGNAL_BASE = 128


class ToolTimeout(ToolError):
    """A tool ran past its time limit, and was killed."""


class ToolStopped(ToolError):
    """A tool was killed, or never started, because regfit is stopping."""


class _Registry:
    """The tools that are running in this process, on any thread."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Reentrant, because a signal handler may stop the tools while its own thread is starting one.
        self.lock = threading.RLock()
        self.running: set[subprocess.Popen[str]] = set()
        self.refusals = 0


_registry = _Registry()


def run_tool(
    command: Sequence[str | Path],
    *,
    timeout: float = DEFAULT_TIMEOUT,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run `command`, with `env` added to the environment, and capture its output.

    An ordinary failure is the caller's to judge. A tool that cannot start, crashes or hangs is a ToolError.
    REGFIT_TOOL_TIMEOUT, in seconds, replaces `timeout`.
    """
    seconds = _time_limit(timeout)
    program = command[0]
    process = None
    try:
        with _signals_deferred(), _registry.lock:
            if _registry.refusals:
                raise ToolStopped(f"{program} was stopped")
            process = _start(command, cwd, env)
            _registry.running.add(process)
        stdout, stderr = process.communicate(timeout=seconds)
    except BaseException as error:
        if process:
            _abandon(process)
        if isinstance(error, subprocess.TimeoutExpired):
            raise ToolTimeout(
                f"{program} did not finish within {seconds:g} s, and was stopped; "
                "if it needs longer, set REGFIT_TOOL_TIMEOUT to a number of seconds"
            ) from None
        raise
    if not _forget(process):
        raise ToolStopped(f"{program} was stopped")
    result = subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
    _check_survival(program, result)
    return result


def stop_tools() -> None:
    """Kill the tools that any thread is running; those threads get ToolStopped.

    Tools have process groups of their own, so Ctrl-C reaches only the one that the main thread runs.
    """
    with _registry.lock:
        while _registry.running:
            _kill(_registry.running.pop())


@contextlib.contextmanager
def tools_stopped() -> Iterator[None]:
    """Like `stop_tools`, and let none start until the block ends: shut a thread pool down inside it."""
    with _registry.lock:
        _registry.refusals += 1
    try:
        stop_tools()
        yield
    finally:
        with _registry.lock:
            _registry.refusals -= 1


def last_words(result: subprocess.CompletedProcess[str]) -> str:
    """The tool's last line of output, as the tail of a message."""
    lines = (result.stderr.strip() or result.stdout.strip()).splitlines()
    return f": {lines[-1][:300]!r}" if lines else ""


def _time_limit(default: float) -> float:
    setting = os.environ.get("REGFIT_TOOL_TIMEOUT")
    if not setting:
        return default
    try:
        seconds = float(setting)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise InputError(f"REGFIT_TOOL_TIMEOUT must be a positive number of seconds, not {setting!r}")
    return min(seconds, _LONGEST_TIMEOUT)


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """A handler that ran between a tool's start and its registration would leave the tool behind.

    Handlers run on the main thread alone. A signal mask would not do, since the tool would inherit it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    handled = [n for n in (signal.SIGINT, signal.SIGTERM) if is_main and callable(signal.getsignal(n))]
    arrived: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: arrived.append(number)) for n in handled}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in arrived:
            signal.raise_signal(each)


def _start(
    command: Sequence[str | Path], cwd: Path | None, env: Mapping[str, str] | None
) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **env} if env else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        lacks_interpreter = isinstance(error, FileNotFoundError) and Path(command[0]).is_file()
        cause = "its interpreter does not exist" if lacks_interpreter else error.strerror
        raise ToolError(f"{command[0]} cannot be run: {cause}") from None


def _forget(process: subprocess.Popen[str]) -> bool:
    """Take a process off the register; False if `stop_tools` already has."""
    with _registry.lock:
        known = process in _registry.running
        _registry.running.discard(process)
        return known


def _abandon(process: subprocess.Popen[str]) -> None:
    _forget(process)
    with process:  # closes the pipes and reaps it
        _kill(process)


def _kill(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def _check_survival(program: str | Path, result: subprocess.CompletedProcess[str]) -> None:
    status = result.returncode
    if status in _SHELL_CANNOT_RUN:
        raise ToolError(f"{program} cannot be run (status {status}){last_words(result)}")
    # A wrapper script reports its child's signal as a shell does.
    number = -status if status < 0 else status - _SHELL_SIGNAL_BASE
    if 0 < number < signal.NSIG:
        name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
        fate = "was killed, perhaps for lack of memory" if name == "SIGKILL" else "crashed"
        raise ToolError(f"{program} {fate} ({name}){last_words(result)}")


atexit.register(stop_tools)
os.register_at_fork(after_in_child=_registry.reset)
