"""Find the line of a key or a table, which TOML parsers do not record: mark it, and print the file."""

from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Table

Place = tuple[str | int, ...]
"""Keys and indices, from the top of the file."""

_MARK = "regfit-is-looking-for-this-line"


def line_of(text: str, place: Place) -> int | None:
    try:
        document = tomlkit.parse(text)
        parent: Any = document
        for step in place[:-1]:
            parent = parent[step]
        _mark(parent, place[-1])
    except (TOMLKitError, LookupError):
        return None
    before, found, _ = document.as_string().partition(_MARK)
    return before.count("\n") + 1 if found else None


def _mark(parent: Any, key: str | int) -> None:
    item = parent[key]
    if isinstance(item, AoT):
        _mark(item, 0)
    elif isinstance(item, Table) and item.is_super_table():  # a dotted key, which has no header
        _mark(item, next(iter(item)))
    elif isinstance(item, Table):
        item.comment(_MARK)
    else:
        parent[key] = _MARK
