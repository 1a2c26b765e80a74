"""The output that `check` and `diff` share."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from regfit.errors import InputError
from regfit.files import write_atomically
from regfit.render.document import print_document

if TYPE_CHECKING:
    from regfit.compare.results import Comparison

Markdown = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write Markdown for a pull request (- for stdout).")
]
Sarif = Annotated[Path | None, typer.Option(metavar="FILE", help="Write SARIF 2.1.0 (- for stdout).")]
_STANDARD_OUTPUT = Path("-")
_SUFFIXES = ("", ".md", ".markdown", ".txt", ".sarif", ".json")


@dataclass(frozen=True)
class Outputs:
    markdown: Path | None
    sarif: Path | None
    json: bool

    def check(self, inputs: Iterable[Path]) -> None:
        """Before the long work."""
        if [self.markdown, self.sarif].count(_STANDARD_OUTPUT) + self.json > 1:
            raise InputError("only one of --json, --markdown and --sarif can go to the standard output")
        taken = {os.path.realpath(path) for path in inputs}
        for path in (self.markdown, self.sarif):
            if path is None or path == _STANDARD_OUTPUT:
                continue
            if os.path.realpath(path) in taken:
                raise InputError("is an input or another output, and would be overwritten", str(path))
            # In `regfit check --markdown a.cu b.cu`, a.cu is no input as far as the options go.
            if path.suffix.lower() not in _SUFFIXES and os.path.isfile(path):  # noqa: PTH113 (it cannot raise)
                raise InputError("exists, and its name is not that of a report; name another file", str(path))
            if not path.parent.is_dir():
                raise InputError("cannot be written: its folder does not exist", str(path))
            taken.add(os.path.realpath(path))

    def write(self, result: "Comparison") -> None:
        from regfit.render.comparison import print_comparison
        from regfit.render.comparison_document import comparison_document
        from regfit.render.markdown import comparison_markdown
        from regfit.render.sarif import comparison_sarif
        from regfit.render.terminal import terminal

        for path, render in ((self.markdown, comparison_markdown), (self.sarif, comparison_sarif)):
            if path == _STANDARD_OUTPUT:
                print(render(result), end="")
            elif path:
                write_atomically(path, render(result).encode())
        if self.json:
            print_document(comparison_document(result))
        elif _STANDARD_OUTPUT not in (self.markdown, self.sarif):
            print_comparison(terminal(), result)
