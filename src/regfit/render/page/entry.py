"""`regfit.write_html`."""

from collections.abc import Sequence
from pathlib import Path

from regfit.diagnose.results import KernelReport, Report
from regfit.files import write_atomically
from regfit.render.page.assembly import page_html
from regfit.render.page.destination import check_destination
from regfit.render.page.fit import fit_page
from regfit.render.page.model import Page
from regfit.render.page.report import report_page
from regfit.render.page.tune import tune_page
from regfit.search.results import FitResult
from regfit.tuning.results import KernelTuning, TuneResult

Result = Report[KernelReport] | FitResult | TuneResult | KernelTuning


def write_html(result: Result, path: Path | str) -> None:
    """Write what `report`, `explain`, `fit`, `tune` or `tune_kernel` returned as one page that works offline.

    All of it is written, or nothing. The name must end in `.html`, and must not be that of an input.
    """
    check_destination(Path(path), _inputs(result))
    write_atomically(path, page_html(_page(result)).encode())


def _inputs(result: Result) -> Sequence[str]:
    if isinstance(result, Report):
        return [kernel.input for kernel in result.kernels]
    if isinstance(result, FitResult):
        return [result.input]
    return result.command if isinstance(result, TuneResult) else ()


def _page(result: Result) -> Page:
    if isinstance(result, Report):
        return report_page(result)
    return fit_page(result) if isinstance(result, FitResult) else tune_page(result)
