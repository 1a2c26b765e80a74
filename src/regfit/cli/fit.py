"""`regfit fit`."""

from pathlib import Path
from typing import Annotated

import typer

from regfit.cli import options


def fit(
    context: typer.Context,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A .ptx or .cu file.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="OUT.ptx or OUT.cubin.")],
    registers: Annotated[int | None, typer.Option(metavar="N", help="Registers per thread.")] = None,
    threads: options.Threads = None,
    blocks: Annotated[int | None, typer.Option(metavar="B", help="Resident blocks per SM.")] = None,
    no_shared: Annotated[bool, typer.Option("--no-shared", help="Add no shared memory.")] = False,
    allow_spills: Annotated[
        bool, typer.Option("--allow-spills", help="Count the goal as met once the cap holds.")
    ] = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Pin rounding, so that ptxas fuses no mul and add.")
    ] = False,
    kernel: options.Kernel = None,
    arch: options.Arch = None,
    dynamic_smem: options.DynamicSmem = None,
    ptxas: options.Ptxas = None,
    link_flags: options.LinkFlags = "",
    json: options.Json = False,
) -> None:
    """Rewrite kernels to fit a register budget without spilling.

    The budget is --registers, or --threads with --blocks, or else each kernel's own launch bounds.
    Flags after -- go to nvcc for CUDA source, and to ptxas for PTX.
    """
