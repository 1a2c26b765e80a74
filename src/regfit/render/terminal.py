"""What all terminal output has in common."""

from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from regfit.diagnose.finding import Finding
from regfit.errors import printable


def terminal(stderr: bool = False) -> Console:
    """Markup is off, so that a template's `[with T = float]` stays text."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain(text: str, style: str = "") -> Text:
    """For whatever comes from the user's files: its control characters are escaped."""
    return Text("\n".join(map(printable, text.split("\n"))), style=style)


def print_findings(console: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        place = finding.file if finding.line is None else f"{finding.file}:{finding.line}"
        console.print(
            plain(finding.code, "bold yellow"), plain(place if finding.file and place else "", "dim")
        )
        console.print(Padding.indent(plain(finding.message), 2))
        if finding.fix:
            console.print(Padding.indent(Text("Fix: ", "green") + plain(finding.fix), 2))
