"""Make two runs of a program look like one: the same input for both, and its output once."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

_STDIN, _STDOUT, _STDERR = 0, 1, 2


@contextlib.contextmanager
def rewinding_input() -> Iterator[None]:
    """A pipe or a terminal cannot be rewound."""
    position = None
    with contextlib.suppress(OSError):
        position = os.lseek(_STDIN, 0, os.SEEK_CUR)
    yield
    if position is not None:
        os.lseek(_STDIN, position, os.SEEK_SET)


class HeldOutput:
    """What the first run prints, which the user sees only if there is no second."""

    def __init__(self) -> None:
        self.stdout, self.stderr = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115

    def show(self, stdout: IO[bytes] | int | None) -> None:
        for held, stream in ((self.stdout, _STDOUT if stdout is None else stdout), (self.stderr, _STDERR)):
            descriptor = stream if isinstance(stream, int) else stream.fileno()
            held.seek(0)
            # A negative number is subprocess.DEVNULL, and a reader that has gone is no fault of the search.
            with contextlib.suppress(OSError, ValueError), open(descriptor, "wb", closefd=False) as output:
                shutil.copyfileobj(held, output)

    def close(self) -> None:
        self.stdout.close()
        self.stderr.close()
