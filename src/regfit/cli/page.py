"""The `--html` option."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import regfit
from regfit.errors import printable

if TYPE_CHECKING:
    from regfit.render.page.entry import Result


def check_page(path: Path | None, inputs: Iterable[Path | str]) -> None:
    if path:
        from regfit.render.page.destination import check_destination

        check_destination(path, inputs)


def write_page(path: Path | None, result: "Result") -> None:
    """Before any JSON is printed, so that a failure still leaves one document."""
    if path:
        regfit.write_html(result, path)
        typer.echo(f"Wrote {printable(str(path))}", err=True)
