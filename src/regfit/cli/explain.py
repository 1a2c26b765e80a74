"""`regfit explain`."""

from pathlib import Path

import regfit
from regfit.cli.inspection import Keywords, inspection
from regfit.cli.page import write_page
from regfit.render.document import print_document


@inspection
def explain(inputs: list[Path], keywords: Keywords, page: Path | None, as_json: bool) -> int:
    """Account for each register of a kernel."""
    from regfit.render.explanation import print_explanations
    from regfit.render.explanation_document import explanation_document
    from regfit.render.terminal import terminal

    result = regfit.explain(*inputs, **keywords)
    write_page(page, result)
    if as_json:
        print_document(explanation_document(result))
    else:
        print_explanations(terminal(), result)
    return int(result.build_failed)
