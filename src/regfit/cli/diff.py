"""`regfit diff`."""

from pathlib import Path
from typing import Annotated

import typer

import regfit
from regfit.cli import options
from regfit.cli.comparing import Markdown, Outputs, Sarif
from regfit.errors import InputError

SideFlags = Annotated[str, typer.Option(metavar="FLAGS", help="Compiler flags for that side alone.")]
SidePtxas = Annotated[Path | None, typer.Option(metavar="PATH", help="The ptxas for that side alone.")]


def diff(
    context: typer.Context,
    old: Annotated[Path, typer.Argument(metavar="OLD", help="Any input that report takes.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Another, or the same one built another way.")],
    old_flags: SideFlags = "",
    new_flags: SideFlags = "",
    old_ptxas: SidePtxas = None,
    new_ptxas: SidePtxas = None,
    ptxas: options.Ptxas = None,
    link_flags: options.LinkFlags = "",
    kernel: options.Kernel = None,
    arch: options.Arch = None,
    threads: options.Threads = None,
    dynamic_smem: options.DynamicSmem = None,
    no_rebuild: options.NoRebuild = False,
    markdown: Markdown = None,
    sarif: Sarif = None,
    json: options.Json = False,
) -> int:
    """Show what changed between two builds, and the likely cause.

    Flags after -- go to both sides: to nvcc for CUDA source, and to ptxas for PTX.
    """
    outputs = Outputs(markdown, sarif, json)
    outputs.check([old, new])
    result = regfit.diff(
        old,
        new,
        old_flags=_split(old_flags, "--old-flags"),
        new_flags=_split(new_flags, "--new-flags"),
        old_ptxas=old_ptxas,
        new_ptxas=new_ptxas,
        ptxas=ptxas,
        flags=options.passed_on(context),
        link_flags=options.split_flags(link_flags),
        kernel=kernel,
        arch=arch,
        threads=threads,
        dynamic_smem=dynamic_smem,
        rebuild=not no_rebuild,
    )
    outputs.write(result)
    return int(result.build_failed)


def _split(text: str, option: str) -> list[str]:
    try:
        return options.split_flags(text)
    except InputError as error:
        raise InputError(error.problem.replace("--link-flags", option)) from None
