"""Where in the user's source an instruction comes from."""

from functools import lru_cache
from pathlib import Path

from regfit.binary.listing import Place

Chain = tuple[Place, ...]
"""An inline chain, innermost first."""

MAX_SOURCE_BYTES = 16 * 2**20


def own_place(chain: Chain) -> Place | None:
    """The innermost place in the file that holds the function itself, whatever headers were inlined."""
    return next((place for place in chain if place.file == chain[-1].file), None)


def rooted(chain: Chain, previous: Chain) -> Chain:
    """nvcc at times names a header's line but not where it was inlined: where the last one was."""
    return (*chain, previous[-1]) if chain and previous and chain[-1].file != previous[-1].file else chain


def source_lines(file: str) -> tuple[str, ...]:
    """Nothing if the file is not at hand."""
    path = Path(file)
    try:
        status = path.stat()
        is_source = path.is_file() and status.st_size <= MAX_SOURCE_BYTES
        return _read_lines(path, status.st_mtime_ns) if is_source else ()
    except (OSError, ValueError):
        return ()


def source_line(place: Place | None) -> str:
    lines = source_lines(place.file) if place else ()
    return lines[place.line - 1] if place and 0 < place.line <= len(lines) else ""


@lru_cache(maxsize=32)
def _read_lines(path: Path, _changed_at: int) -> tuple[str, ...]:
    # Not splitlines, which also breaks at form feeds, where compilers do not.
    return tuple(path.read_text("utf-8-sig", "replace").split("\n"))
