"""Make the suite's PTX from pinned packages, which pip fetches into a throwaway environment."""

import sys
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.errors import exit_on_error
from benchmarks.sources.recipes import RECIPES
from benchmarks.sources.workshop import Workshop
from benchmarks.suite import DEFAULT_FOLDER
from regfit.errors import RegfitError
from regfit.files import write_atomically


def regenerate(folder: Path, files: Collection[str]) -> None:
    with TemporaryDirectory(prefix="regfit-kernels-") as scratch:
        workshop = Workshop(Path(scratch))
        for file in sorted(files):
            print(f"regenerating {folder / file}", file=sys.stderr)
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / file, RECIPES[file](workshop).encode())


def main(folder: Annotated[Path, typer.Argument()] = DEFAULT_FOLDER) -> None:
    """Write the suite's PTX into FOLDER. Needs nvcc, cuobjdump and a package index, but no GPU."""
    with exit_on_error(RegfitError):
        regenerate(folder, RECIPES)


if __name__ == "__main__":
    typer.run(main)
