"""Follow values through a function, without regard to the order of its instructions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from regfit.ptx.code import CARRY, Op
from regfit.ptx.syntax import IDENTIFIER

_CALLEE = re.compile(rf"\bcall[\w.]*\s*(?:\([^)]*\)\s*,\s*)?({IDENTIFIER})?")


def is_load(op: Op) -> bool:
    return op.name in ("ld", "ldu", "ldmatrix", "atom", "tex", "tld4", "suld")


def callee_in(call: str) -> str | None:
    """The name that a call statement calls. A register's name, or none, means a call through a pointer."""
    match = _CALLEE.search(call)
    return match[1] if match and match[1] and not match[1].startswith("%") else None


def stored_by(op: Op) -> set[int]:
    """The registers that a store writes to memory."""
    return set(op.reads) - {op.address.base if op.address else None}


def computed_from(
    ops: Sequence[Op], seeds: Iterable[int], through: Callable[[Op], bool] = lambda op: not is_load(op)
) -> set[int]:
    """The seeds, and every register whose value depends on one."""
    return _closure(((op.reads, op.writes) for op in ops if through(op)), seeds)


def feeding(ops: Sequence[Op], seeds: Iterable[int]) -> set[int]:
    """The seeds, and every register that they are computed from."""
    return _closure(((op.writes, op.reads) for op in ops if not is_load(op)), seeds)


def _closure(edges: Iterable[tuple[Sequence[int], Sequence[int]]], seeds: Iterable[int]) -> set[int]:
    onward: dict[int, list[Sequence[int]]] = defaultdict(list)
    for sources, targets in edges:
        for source in sources:
            onward[source].append(targets)
    reached = set(seeds) - {CARRY}
    pending = list(reached)
    while pending:
        for targets in onward[pending.pop()]:
            fresh = set(targets) - reached - {CARRY}
            reached |= fresh
            pending.extend(fresh)
    return reached
