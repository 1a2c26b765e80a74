"""`regfit report`."""

import typer

from regfit.cli import options


def report(
    context: typer.Context,
    inputs: options.Inputs,
    kernel: options.Kernel = None,
    arch: options.Arch = None,
    threads: options.Threads = None,
    dynamic_smem: options.DynamicSmem = None,
    ptxas: options.Ptxas = None,
    link_flags: options.LinkFlags = "",
    no_rebuild: options.NoRebuild = False,
    json: options.Json = False,
) -> int:
    """List kernels, worst first, with their limits, spills, occupancy and findings.

    Flags after -- go to nvcc for CUDA source, and to ptxas for PTX.
    """
    import regfit

    result = regfit.report(
        *inputs,
        kernel=kernel,
        arch=arch,
        threads=threads,
        dynamic_smem=dynamic_smem,
        flags=options.passed_on(context),
        link_flags=options.split_flags(link_flags),
        ptxas=ptxas,
        rebuild=not no_rebuild,
    )
    if json:
        from regfit.render.document import print_document
        from regfit.render.report_document import report_document

        print_document(report_document(result))
    else:
        from regfit.render.report import print_report
        from regfit.render.terminal import terminal

        print_report(terminal(), result)
    return int(result.build_failed)
