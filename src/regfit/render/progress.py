"""A progress bar on standard error. It shows only in a terminal, and leaves nothing behind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from regfit.errors import printable
from regfit.render.terminal import terminal


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    console = terminal(stderr=True)
    label = TextColumn(
        "{task.description}", markup=False, table_column=Column(ratio=2, no_wrap=True, overflow="ellipsis")
    )
    columns = (
        label,
        BarColumn(None, table_column=Column(ratio=1)),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, expand=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("reading", total=None)
        # One step short of the end, where the clock would stop.
        yield lambda what, done, total: bar.update(
            task, description=printable(what), completed=done, total=max(total, done + 1)
        )
