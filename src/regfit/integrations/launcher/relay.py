"""Run nvcc with the stand-in for ptxas, and answer that stand-in until nvcc ends."""

import contextlib
import marshal
import os
import select
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from regfit.errors import ToolError
from regfit.integrations.launcher import stand_in

Process = subprocess.Popen[bytes]
Answer = Callable[[list[str]], tuple[str, list[str] | None]]
"""From ptxas's arguments to what is to be printed, and the command to run. With none, the build fails."""


def install_stand_in(folder: Path, settings: Mapping[str, str]) -> dict[str, str]:
    """The environment in which nvcc, given `-noprof`, runs the stand-in."""
    script = folder / "ptxas"
    command = shlex.join([sys.executable, "-I", "-S", stand_in.__file__, str(folder)])
    script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    script.chmod(0o700)
    environment = {**os.environ, **settings}
    environment["PATH"] = f"{folder}{os.pathsep}{environment.get('PATH', os.defpath)}"
    if shutil.which("ptxas", path=environment["PATH"]) != str(script):
        raise ToolError(f"programs cannot be run from {folder.parent}; set TMPDIR to another folder")
    return environment


@contextlib.contextmanager
def running(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Iterator[Process]:
    """nvcc is stopped if the launcher is. Descriptors stay open, as make's job server needs."""
    with subprocess.Popen(command, env=environment, close_fds=False) as nvcc:
        try:
            yield nvcc
        except BaseException:
            nvcc.terminate()
            raise


def listen(folder: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(folder):
        listener.bind(stand_in.SOCKET)
    listener.listen(socket.SOMAXCONN)
    return listener


def serve(listener: socket.socket, nvcc: Process, answer: Answer) -> None:
    """Until nvcc ends. Requests are answered in turn, on this thread, so that a signal stops a search too."""
    ended, alive = socket.socketpair()

    def watch() -> None:
        with alive:
            nvcc.wait()

    threading.Thread(target=watch, daemon=True).start()
    # Closing the listener frees any stand-in that waits, so that nvcc can end.
    with ended, listener:
        while ended not in select.select([listener, ended], [], [])[0]:
            connection, _ = listener.accept()
            # A stand-in that was killed is nvcc's to report.
            with (
                connection,
                connection.makefile("rb") as stream,
                contextlib.suppress(ConnectionError, EOFError),
            ):
                connection.sendall(marshal.dumps(answer(marshal.loads(stream.read()))))
