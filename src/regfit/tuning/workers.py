"""Build candidates in other processes, since the passes are Python and would take turns on one core.

Not `multiprocessing`: its workers either import the user's script again, or inherit a CUDA context.
"""

import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Protocol

from regfit.collecting import collecting_seldom
from regfit.errors import RegfitError, ToolError
from regfit.toolchain import stop_tools
from regfit.toolchain.scratch import scratch_folder
from regfit.tuning.candidates import Builder, Candidate, Job, Problem, Simplest

_MOST_WORKERS = 24
_NICENESS = 10
_SECONDS_TO_END = 3.0

_Message = Candidate | Exception | None
"""None ends a job."""


class BuildPool(Protocol):
    """Where a search gets its candidates."""

    def build(self, jobs: Sequence[Job], deadline: float) -> Iterator[Candidate]:
        """Jobs start in order. What is not built by `deadline`, on the monotonic clock, is left out."""


@contextlib.contextmanager
def workers_for(problem: Problem) -> Iterator[BuildPool]:
    with scratch_folder() as folder, contextlib.closing(_Workers(problem, folder)) as workers:
        yield workers


class _Workers:
    def __init__(self, problem: Problem, folder: Path) -> None:
        """`folder` takes their temporary files, which they have no time to remove when they are stopped."""
        self._folder = folder
        self._problem = problem
        self._count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
        self._jobs: queue.SimpleQueue[tuple[Job, float] | None] = queue.SimpleQueue()
        self._messages: queue.SimpleQueue[_Message] = queue.SimpleQueue()
        self._unfinished = 0
        self._simplest: Simplest = {}
        self._workers: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []

    def build(self, jobs: Sequence[Job], deadline: float) -> Iterator[Candidate]:
        # A kernel with one occupancy step has few jobs, which would leave most cores idle.
        parts = [part for job in jobs for part in job.split(math.ceil(self._count / len(jobs)))]
        for part in parts:
            self._jobs.put((part, deadline))
        self._unfinished += len(parts)
        while len(self._workers) < min(self._count, self._unfinished):
            self._start()
        while self._unfinished and (seconds := deadline - time.monotonic()) > 0:
            try:
                message = self._messages.get(timeout=min(seconds, threading.TIMEOUT_MAX))
            except queue.Empty:
                return
            if isinstance(message, Exception):
                raise message
            if message is None:
                self._unfinished -= 1
            else:
                yield message

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for process, _ in workers:
            self._jobs.put(None)
            process.terminate()  # and it stops its ptxas
        for process, thread in workers:
            try:
                process.wait(_SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            thread.join()

    def _start(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(self._folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        thread = threading.Thread(target=self._feed, args=(process,), daemon=True)
        self._workers.append((process, thread))
        thread.start()

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        try:
            with process.stdin, process.stdout:
                _send(process.stdin, self._problem)
                for order in iter(self._jobs.get, None):
                    _send(process.stdin, (*order, self._simplest.copy()))
                    while (message := pickle.load(process.stdout)) is not None:
                        if isinstance(message, Candidate) and message.is_simplest(self._simplest):
                            self._simplest[message.code] = message.complexity
                        self._messages.put(message)
                    self._messages.put(None)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._messages.put(ToolError("a process that builds variants died, perhaps for lack of memory"))


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _work(orders: IO[bytes], answers: IO[bytes]) -> None:
    builder = Builder(pickle.load(orders))
    while True:
        job, deadline, builder.simplest = pickle.load(orders)
        candidates = builder.build(job)
        try:
            while time.monotonic() < deadline and (candidate := next(candidates, None)):
                _send(answers, candidate)
        except RegfitError as error:
            _send(answers, ToolError(str(error)))
        except Exception:
            _send(answers, RuntimeError(f"building variants failed:\n{traceback.format_exc()}"))
        _send(answers, None)


def _end(*_: object) -> None:
    """At once: an exception from a signal handler can land where Python only prints it."""
    stop_tools()
    os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, _end)
    os.nice(_NICENESS)  # the process that queues timed launches must not wait for a core
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), collecting_seldom():
        _work(sys.stdin.buffer, sys.stdout.buffer)
