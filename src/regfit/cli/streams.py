"""Standard output, wherever it leads."""

import codecs
import io
import sys
from typing import Any

from regfit.errors import InputError

_IN_ASCII = {"×": "x", "–": "-", "−": "-", "≤": "<=", "≥": ">=", "→": "->", "…": "~", "†": "^", "±": "+-"}


class _Output(io.FileIO):
    """A reader that leaves early, as `head` does, changes neither the files written nor the exit status."""

    is_lost = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.is_lost else super().write(data)
        except OSError as error:
            self.is_lost = True
            if isinstance(error, BrokenPipeError):
                return len(data)
            raise InputError(f"cannot be written: {error.strerror}", "standard output") from None


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """For an encoding that lacks a sign of ours, or a letter of a user's."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_IN_ASCII.get(sign, "?") for sign in error.object[error.start : error.end]), error.end


def prepare_output() -> None:
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper):
        return
    if not stream.isatty():
        output = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
        sys.stdout = stream = io.TextIOWrapper(output, stream.encoding, line_buffering=True)
    codecs.register_error("regfit", _spell_out)
    stream.reconfigure(errors="regfit")
