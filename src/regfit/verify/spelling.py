"""Text without its layout and comments, for what must simply stay as it is."""

import re

from regfit.ptx.syntax import Function, Statement

_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\.)*"|\.?[\w$%]+|\S)', re.DOTALL)


def tokens(text: str) -> str:
    return " ".join(filter(None, _TOKEN.findall(text)))


def spelling(item: Statement | Function) -> str:
    if isinstance(item, Statement):
        return tokens(item.text)
    statements = (s for s in (*item.directives, *item.body) if item.is_kernel or not is_spill_pragma(s))
    return " ".join([tokens(item.signature), *map(spelling, statements)])


def is_same(first: Statement | Function, second: Statement | Function) -> bool:
    return first is second or first.text == second.text or spelling(first) == spelling(second)


def is_spill_pragma(statement: Statement) -> bool:
    return statement.name == ".pragma" and statement.arguments == '"enable_smem_spilling"'
