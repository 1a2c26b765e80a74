"""`regfit explain`."""

import typer

from regfit.cli import options


def explain(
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
    """Account for each kernel's registers: its limit, its count, and what is live at the peak.

    Flags after -- go to nvcc for CUDA source, and to ptxas for PTX.
    """
    import regfit

    result = regfit.explain(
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
        from regfit.render.explanation_document import explanation_document

        print_document(explanation_document(result))
    else:
        from regfit.render.explanation import print_explanations
        from regfit.render.terminal import terminal

        print_explanations(terminal(), result)
    return int(result.build_failed)
