"""Text without its layout and comments, for what must simply stay as it is."""

import re

from regfit.ptx.syntax import Function, Statement, parse_integer

_SPILLING = '"enable_smem_spilling"'
_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\.)*"|\.?[\w$%]+|\S)', re.DOTALL)


def tokens(text: str) -> str:
    return " ".join(filter(None, _TOKEN.findall(text)))


def spelling(item: Statement | Function) -> str:
    if isinstance(item, Statement) and item.name == ".pragma":
        return tokens(".pragma " + ", ".join(word for word in item.operands if word != _SPILLING))
    if isinstance(item, Statement):
        return tokens(item.text)
    statements = (s for s in (*item.directives, *item.body) if not is_spill_pragma(s))
    return " ".join([tokens(item.signature), *map(spelling, statements)])


def is_same(first: Statement | Function, second: Statement | Function) -> bool:
    return first is second or first.text == second.text or spelling(first) == spelling(second)


def alignment_of(declaration: Statement) -> int:
    """What it states, or else 1."""
    stated = re.search(r"\.align (\d\w*)", spelling(declaration))
    return parse_integer(stated[1]) if stated else 1


def is_spill_pragma(statement: Statement) -> bool:
    """Such a statement may come and go. So may its word in a list of pragmas, which `spelling` leaves out."""
    return statement.name == ".pragma" and statement.arguments == _SPILLING


def spills_to_shared(function: Function) -> bool:
    return any(
        s.name == ".pragma" and _SPILLING in s.operands for s in (*function.directives, *function.body)
    )
