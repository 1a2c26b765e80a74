"""Where each branch goes. A label is visible throughout its scope, also before it stands."""

import re
from collections.abc import Iterable

from regfit.ptx.syntax import Kind, Statement
from regfit.verify.unproved import Unproved, quote

_JUMPS = ("bra", "brx")
_ENDS = (*_JUMPS, "ret", "exit", "trap")

_Scopes = tuple[dict[str, int], ...]


def ends_block(statement: Statement) -> bool:
    return statement.name.partition(".")[0] in _ENDS


def _labels_in(entry: str) -> Iterable[str]:
    """In a list of targets, `L<2>` stands for `L0, L1`."""
    family = re.fullmatch(r"([^<\s]+)\s*<\s*([1-9]\d{0,8})\s*>", entry)
    return (f"{family[1]}{number}" for number in range(int(family[2]))) if family else [entry]


class Labels:
    """Statements are identified by their position in the body."""

    def __init__(self, body: list[Statement]) -> None:
        self._body = body
        self._scopes_at: dict[int, _Scopes] = {}
        branches = self._scan()
        self.jumps = {position: self._destinations(position) for position in branches}
        self.targets = {target for targets in self.jumps.values() for target in targets}

    def _scan(self) -> list[int]:
        scopes: _Scopes = ()
        branches = []
        for position, statement in enumerate(self._body):
            if statement.kind is Kind.INSTRUCTION:
                if statement.name.partition(".")[0] in _JUMPS:
                    branches.append(position)
                    self._scopes_at[position] = scopes
            elif statement.kind is Kind.OPEN:
                scopes = ({}, *scopes)
            elif statement.kind is Kind.CLOSE:
                scopes = scopes[1:]
            elif statement.kind is Kind.LABEL:
                if scopes[0].setdefault(statement.name, position) != position:
                    raise Unproved(f"the label {statement.name} is defined twice")
            elif statement.name == ".branchtargets":
                self._scopes_at[position] = scopes
        return branches

    def _destinations(self, position: int) -> list[int]:
        branch = self._body[position]
        label = self._find(branch.arguments.rpartition(",")[2].strip(), position)
        if branch.name.startswith("bra"):
            return [label]
        table = self._body[label + 1]
        if table.name != ".branchtargets":
            raise Unproved(f"{quote(branch)} names no list of targets")
        return [self._find(name, label + 1) for entry in table.operands for name in _labels_in(entry)]

    def _find(self, name: str, position: int) -> int:
        for scope in self._scopes_at[position]:
            if name in scope:
                return scope[name]
        raise Unproved(f"{quote(self._body[position])} names a label that is not in scope")
