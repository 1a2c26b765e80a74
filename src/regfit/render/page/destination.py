"""Where a page may be written."""

import os
from collections.abc import Iterable
from pathlib import Path

from regfit.errors import InputError

_SUFFIXES = (".html", ".htm")


def check_destination(path: Path, inputs: Iterable[Path | str]) -> None:
    """Also called before the work, which may be long."""
    target = Path(os.path.realpath(path))
    # In `regfit report --html a.cu b.cu`, a.cu is no input as far as the options go.
    if target.suffix.lower() not in _SUFFIXES:
        what = "the page's name" if path.suffix.lower() not in _SUFFIXES else "the file that it links to"
        raise InputError(f"{what} must end in .html", str(path))
    try:
        problem = _problem(target, inputs)
    except OSError as error:
        problem = f"cannot be written: {error.strerror}"
    if problem:
        raise InputError(problem, str(path))


def _problem(target: Path, inputs: Iterable[Path | str]) -> str | None:
    if target.is_dir():
        return "is a folder, not a file"
    if not target.parent.is_dir():
        return "cannot be written: its folder does not exist"
    if not os.access(target.parent, os.W_OK):
        return "cannot be written: its folder is read-only"
    # Unlike Path.exists, this takes any of a program's arguments without raising.
    existing = filter(os.path.exists, set(inputs))
    if target.exists() and any(map(target.samefile, existing)):
        return "is an input, which regfit never changes; name another file"
    return None
