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
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from regfit.errors import ToolError
from regfit.integrations.launcher import stand_in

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


def run_nvcc(command: Sequence[str], environment: Mapping[str, str], folder: Path, answer: Answer) -> int:
    """Requests are answered in turn, on this thread, so that a signal stops a search too."""
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.chdir(folder):
            listener.bind(stand_in.SOCKET)
        listener.listen(socket.SOMAXCONN)
        # Descriptors stay open, as make's job server needs.
        nvcc = subprocess.Popen(command, env=environment, close_fds=False)
        try:
            _serve(listener, nvcc, answer)
        except BaseException:
            listener.close()
            nvcc.terminate()
            raise
        finally:
            nvcc.wait()
    return nvcc.returncode


def _serve(listener: socket.socket, nvcc: "subprocess.Popen[bytes]", answer: Answer) -> None:
    ended, running = socket.socketpair()

    def watch() -> None:
        with running:
            nvcc.wait()

    threading.Thread(target=watch, daemon=True).start()
    with ended:
        while ended not in select.select([listener, ended], [], [])[0]:
            connection, _ = listener.accept()
            # A stand-in that was killed is nvcc's to report.
            with (
                connection,
                connection.makefile("rb") as stream,
                contextlib.suppress(ConnectionError, EOFError),
            ):
                connection.sendall(marshal.dumps(answer(marshal.loads(stream.read()))))
