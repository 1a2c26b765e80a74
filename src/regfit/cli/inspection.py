"""The arguments that `report` and `explain` share."""

from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import typer

from regfit.cli import options
from regfit.cli.page import check_page


class Keywords(TypedDict):
    kernel: str | None
    arch: str | None
    threads: int | None
    dynamic_smem: int | None
    flags: tuple[str, ...]
    link_flags: list[str]
    ptxas: Path | None
    rebuild: bool


def inspection(show: Callable[[list[Path], Keywords, Path | None, bool], int]) -> Callable[..., int]:
    """Make a command of `show`, which gets the inputs, the keywords, the page, and whether to print JSON."""

    def command(
        context: typer.Context,
        inputs: options.Inputs,
        kernel: options.Kernel = None,
        arch: options.Arch = None,
        threads: options.Threads = None,
        dynamic_smem: options.DynamicSmem = None,
        ptxas: options.Ptxas = None,
        link_flags: options.LinkFlags = "",
        no_rebuild: options.NoRebuild = False,
        html: options.Html = None,
        json: options.Json = False,
    ) -> int:
        keywords = Keywords(
            kernel=kernel,
            arch=arch,
            threads=threads,
            dynamic_smem=dynamic_smem,
            flags=options.passed_on(context),
            link_flags=options.split_flags(link_flags),
            ptxas=ptxas,
            rebuild=not no_rebuild,
        )
        check_page(html, inputs)
        return show(inputs, keywords, html, json)

    command.__name__ = show.__name__
    command.__doc__ = f"{show.__doc__}\n\nFlags after -- go to nvcc for CUDA source, and to ptxas for PTX."
    return command
