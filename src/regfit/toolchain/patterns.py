"""Whether a user's glob means a kernel."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

_ANONYMOUS = "(anonymous namespace)::"
_OUTSIDE_BRACKETS = re.compile(r"[<(\[]|[>)\]]|[^<>()\[\]]+")


def matches_kernel(pattern: str, name: str, demangled: str) -> bool:
    """`scale` finds `void ns::scale<4>(float*)`, and so do `scale<4>`, `ns::sc*` and the name in full."""
    return any(s == pattern or fnmatchcase(s, pattern) for s in (name, *_spellings(demangled)))


def _spellings(demangled: str) -> Iterator[str]:
    yield demangled
    full = demangled.removeprefix("void ").replace(_ANONYMOUS, "")
    starts, ends, depth = [0], [len(full)], 0
    for piece in _OUTSIDE_BRACKETS.finditer(full):
        if piece[0] in "<([":
            ends += [] if depth else [piece.start()]
            depth += 1
        elif piece[0] in ">)]":
            depth -= 1
        elif not depth:
            starts += [piece.start() + scope.end() for scope in re.finditer("::", piece[0])]
    yield from (full[start:end] for start in starts for end in ends if start < end)
