"""How long a pasted log takes to refuse if it is one long line, on which a pattern could backtrack."""

import contextlib
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import regfit

PIECES = ("ptxas ", "function '", 'ptxas" a', "REG:1 Function ", "\\", " ", "member a", "function: a", " [a")
MOST_SECONDS = 2


def long_line(piece: str) -> str:
    return f"Fatbin elf code:\nREG:1 {piece * (100_000 // len(piece))}"


def _seconds(path: Path, piece: str) -> float:
    path.write_text(long_line(piece))
    start = time.process_time()
    with contextlib.suppress(regfit.RegfitError):
        regfit.report(path)
    return time.process_time() - start


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        seconds, piece = max((_seconds(Path(folder, "build.log"), piece), piece) for piece in PIECES)
    print(f"{seconds:.2f} CPU s at most, for {piece!r} repeated")
    sys.exit(seconds > MOST_SECONDS)
