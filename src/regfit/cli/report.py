"""`regfit report`."""

from pathlib import Path

import regfit
from regfit.cli.inspection import Keywords, inspection
from regfit.cli.page import write_page
from regfit.render.document import print_document


@inspection
def report(inputs: list[Path], keywords: Keywords, page: Path | None, as_json: bool) -> int:
    """List kernels, worst first, with their findings."""
    from regfit.render.report import print_report
    from regfit.render.report_document import report_document
    from regfit.render.terminal import terminal

    result = regfit.report(*inputs, **keywords)
    write_page(page, result)
    if as_json:
        print_document(report_document(result))
    else:
        print_report(terminal(), result)
    return int(result.build_failed)
