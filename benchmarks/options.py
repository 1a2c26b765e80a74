"""What the commands that run built variants have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.errors import BenchmarkError
from benchmarks.suite import DEFAULT_FOLDER, FULL_SUITE, select

Kernels = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER", help=f"The suite's PTX. Default: {DEFAULT_FOLDER}, regenerated if missing."
    ),
]
Only = Annotated[str, typer.Option(metavar="PATTERN", help="Only kernels whose name holds this glob.")]
Built = Annotated[Path | None, typer.Option(metavar="DIR", help="Use what `speed --build-only` wrote.")]


def build_into(folder: Path, kernels: Path | None, only: str) -> None:
    # Imported late, so that a machine that only runs built cubins needs neither regfit nor a toolkit.
    from benchmarks.build import build
    from benchmarks.regenerate import regenerate
    from regfit.errors import RegfitError

    chosen = select(only, FULL_SUITE)
    if not chosen:
        raise BenchmarkError(f"no kernel matches {only!r}; the suite has {', '.join(FULL_SUITE)}")
    try:
        if kernels is None:
            kernels = DEFAULT_FOLDER
            regenerate(kernels, {kernel.file for kernel in chosen if not (kernels / kernel.file).exists()})
        build(chosen, kernels, folder)
    except RegfitError as error:
        raise BenchmarkError(str(error)) from error


@contextmanager
def built_folder(built: Path | None, kernels: Path | None, only: str) -> Iterator[Path]:
    if built and kernels:
        raise BenchmarkError("--built takes the place of --kernels; give one of them")
    if built:
        yield built
        return
    with TemporaryDirectory(prefix="regfit-benchmark-") as scratch:
        build_into(Path(scratch), kernels, only)
        yield Path(scratch)
