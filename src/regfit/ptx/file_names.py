"""The name of a source file, as `.file` and a cubin's line table spell it."""

import contextlib
import functools
import re

_ESCAPE = re.compile(rb"\\(\\|[23][0-7][0-7])")


@functools.lru_cache(maxsize=1024)
def source_name(spelled: str) -> str:
    """nvcc writes each byte beyond ASCII in octal.

    ptxas then parts folder from file at the last slash of either kind, which may be that of such a byte.
    """
    for reading in (spelled, "\\".join(spelled.rsplit("/", 1))):
        with contextlib.suppress(UnicodeError):
            return _ESCAPE.sub(_byte, reading.encode()).decode()
    return spelled


def _byte(escape: re.Match[bytes]) -> bytes:
    return escape[1] if escape[1] == b"\\" else bytes([int(escape[1], 8)])
