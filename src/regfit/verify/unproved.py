"""How the checker says no."""

from regfit.errors import RegfitError
from regfit.ptx.syntax import Statement

_LONGEST_QUOTE = 100


class Unproved(RegfitError):
    """A rewrite could not be shown to compute what the original does. It may still be right."""


def quote(statement: Statement) -> str:
    guard = f"@{statement.guard}" if statement.guard else ""
    text = " ".join(f"{guard} {statement.name} {statement.arguments}".split())
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return f"`{text.encode('unicode_escape').decode()}`"
