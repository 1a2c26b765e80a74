"""How quick is an HTML page with many kernels: to write, to open, and to use?"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from playwright.sync_api import CDPSession, Page, sync_playwright

import regfit
from benchmarks.errors import BenchmarkError, exit_on_error

SOURCE = Path(__file__).parents[1] / "examples" / "denoise.cu"
ACTIONS = ("Open", "Sort", "Filter", "Choose")
MOST_MILLISECONDS = {"Open": 1000, "Sort": 100, "Filter": 100, "Choose": 100}
TARGET_KERNELS = 1000
_AFTER_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_IS_READY = "document.getElementById('detail').ariaBusy === 'false'"
# In the page, since the scripts with which Playwright finds and checks an element would be timed as well.
_SCRIPTS = {
    "Sort": "document.querySelectorAll('#kernels .head button')[0].click()",
    "Filter": """const input = document.getElementById('filter');
        input.value = 'denoise';
        input.dispatchEvent(new Event('input'))""",
    "Choose": "document.querySelectorAll('#kernels .body .row')[3].click()",
}


def main(
    kernels: Annotated[
        list[int] | None, typer.Option(min=10, help="Default: 1,000. May be repeated.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Each browser figure is the median of this many.")] = 5,
) -> None:
    """Print a Markdown table. Exits with 1 if a target is missed. Needs chromium, but no GPU."""
    misses = []
    with exit_on_error(regfit.RegfitError), tempfile.TemporaryDirectory() as folder:
        executable = shutil.which("chromium")
        if executable is None:
            raise BenchmarkError("chromium is not on the PATH")
        print(f"| Page | Kernels | MB | Write, CPU s | {' | '.join(f'{a}, ms' for a in ACTIONS)} |")
        print(f"|---|{'--:|' * (3 + len(ACTIONS))}")
        for command, report in _reports(kernels or [TARGET_KERNELS]):
            path, count = Path(folder, "page.html"), len(report.kernels)
            start = time.process_time()
            regfit.write_html(report, path)
            written = f"{path.stat().st_size / 1e6:.1f} | {time.process_time() - start:.1f}"
            times = _browsed(executable, path, runs)
            print(f"| {command} | {count:,} | {written} | {' | '.join(f'{times[a]:.0f}' for a in ACTIONS)} |")
            slow = [action for action in ACTIONS if times[action] > MOST_MILLISECONDS[action]]
            misses += [f"{command}: {action} is too slow" for action in slow if count <= TARGET_KERNELS]
    if misses:
        print("", *misses, sep="\n")
        raise typer.Exit(1)


def _reports(counts: list[int]) -> Iterator[tuple[str, regfit.Report[regfit.KernelReport]]]:
    """Copies of one real kernel, of 1,200 instructions. A page shares nothing between its kernels."""
    for command in (regfit.report, regfit.explain):
        [kernel] = command(SOURCE, arch="sm_90", threads=256).kernels
        for count in counts:
            copies = (replace(kernel, name=f"denoise{n}", demangled=f"denoise<{n}>()") for n in range(count))
            yield command.__name__, regfit.Report(tuple(copies))


def _browsed(executable: str, path: Path, runs: int) -> dict[str, float]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        visits = []
        for _ in range(runs):
            page = browser.new_page(viewport={"width": 1440, "height": 900}, offline=True)
            visits.append(dict(_visit(page, path)))
            page.close()
    return {action: statistics.median(visit[action] for visit in visits) for action in ACTIONS}


def _visit(page: Page, path: Path) -> Iterator[tuple[str, float]]:
    """The CPU time of the page's main thread, up to the frame that shows each action's result."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    before = 0.0
    for action in ACTIONS:
        if action == "Open":
            page.goto(path.as_uri())
        else:
            page.evaluate(_SCRIPTS[action])
        while not page.evaluate(_IS_READY):
            page.evaluate(_AFTER_NEXT_FRAME)
        page.evaluate(_AFTER_NEXT_FRAME)
        now = _busy_milliseconds(session)
        yield action, now - before
        before = now


def _busy_milliseconds(session: CDPSession) -> float:
    metrics = session.send("Performance.getMetrics")["metrics"]
    return next(1000 * float(metric["value"]) for metric in metrics if metric["name"] == "ThreadTime")


if __name__ == "__main__":
    typer.run(main)
