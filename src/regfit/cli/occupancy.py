"""`regfit occupancy`."""

from typing import Annotated

import typer

from regfit.cli import options


def occupancy(
    arch: Annotated[str, typer.Option(metavar="sm_NN", help="The GPU architecture, from sm_20 on.")],
    threads: Annotated[int, typer.Option(metavar="T", help="Threads per block.")],
    registers: Annotated[int | None, typer.Option(metavar="N", help="Registers per thread.")] = None,
    blocks: Annotated[int | None, typer.Option(metavar="B", help="Resident blocks per SM.")] = None,
    smem: Annotated[int, typer.Option(metavar="BYTES", help="Static shared memory per block.")] = 0,
    dynamic_smem: options.DynamicSmem = None,
    json: options.Json = False,
) -> int:
    """Convert between registers and resident blocks, with the working.

    Give --registers to learn the blocks, or --blocks to learn the cap. No compiler is needed.
    """
    from regfit.diagnose import residency
    from regfit.render.document import print_document
    from regfit.render.residency import occupancy_document, print_occupancy

    result = residency.occupancy(
        arch,
        threads,
        registers=registers,
        blocks=blocks,
        shared_bytes=smem,
        dynamic_shared_bytes=dynamic_smem or 0,
    )
    if json:
        print_document(occupancy_document(result))
    else:
        print_occupancy(result)
    return 0
