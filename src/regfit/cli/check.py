"""`regfit check`."""

from pathlib import Path
from typing import Annotated

import typer

import regfit
from regfit.cli import options
from regfit.cli.comparing import Markdown, Outputs, Sarif


def check(
    context: typer.Context,
    inputs: options.Inputs,
    baseline: Annotated[Path, typer.Option(metavar="FILE", help="The figures to hold the kernels to.")],
    update: Annotated[bool, typer.Option("--update", help="Record the present figures in it.")] = False,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take budgets from here, not the nearest regfit.toml.")
    ] = None,
    no_budgets: Annotated[bool, typer.Option("--no-budgets", help="Do not read regfit.toml.")] = False,
    kernel: options.Kernel = None,
    arch: options.Arch = None,
    threads: options.Threads = None,
    dynamic_smem: options.DynamicSmem = None,
    ptxas: options.Ptxas = None,
    link_flags: options.LinkFlags = "",
    markdown: Markdown = None,
    sarif: Sarif = None,
    json: options.Json = False,
) -> int:
    """Fail on more spills or stack, lost occupancy, or a broken budget.

    Flags after -- go to nvcc for CUDA source, and to ptxas for PTX.
    """
    outputs = Outputs(markdown, sarif, json)
    outputs.check([*inputs, baseline, *filter(None, [config])])
    result = regfit.check(
        *inputs,
        baseline=baseline,
        update=update,
        config=config,
        budgets=not no_budgets,
        kernel=kernel,
        arch=arch,
        threads=threads,
        dynamic_smem=dynamic_smem,
        flags=options.passed_on(context),
        link_flags=options.split_flags(link_flags),
        ptxas=ptxas,
    )
    outputs.write(result)
    return int(not result.passed)
