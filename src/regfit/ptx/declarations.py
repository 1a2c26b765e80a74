"""What a variable, register or parameter declaration declares."""

import re
from dataclasses import dataclass
from math import prod

from regfit.ptx.syntax import IDENTIFIER, Kind, Statement, parse_integer, split_operands

STATE_SPACES = frozenset({"reg", "param", "local", "shared", "global", "const", "tex"})

_FLAGS = re.ASCII | re.DOTALL
_QUALIFIER = re.compile(r"\s*\.(?:align\s*(\d\w*)|attribute\s*\((?:[^()]|\([^()]*\))*\)|([\w:]+))", _FLAGS)
_COUNT = r"(0[xX][0-9a-fA-F]{1,8}|0[bB][01]{1,32}|0[0-7]{0,11}|[1-9][0-9]{0,8})U?"
_DECLARATOR = re.compile(rf"({IDENTIFIER})\s*(?:<\s*{_COUNT}\s*>)?\s*((?:\[[^\]]*\]\s*)*)(?:=(.*))?", _FLAGS)
_EXTENT = re.compile(r"\[(0[xX][0-9a-fA-F]{1,64}|0[0-7]{0,64}|[1-9][0-9]{0,64})U?\]")
_TYPE = re.compile(r"pred|[bsuf][0-9]{1,4}(?:x[0-9])?|bf16(?:x2)?|texref|samplerref|surfref")


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    space: str
    """`reg`, `shared`, `param` and so on, without the dot."""
    type: str
    """`b32`, `pred` and so on, without the dot."""
    vector: int
    """The lanes of a `.v2` or `.v4` variable; otherwise 1."""
    count: int | None
    """For `%r<8>`, which declares `%r0` to `%r7`, 8."""
    dimensions: str
    """`[16][4]`, `[]`, or nothing."""
    is_extern: bool
    initialiser: str

    @property
    def size(self) -> int:
        """In bytes. A dimension that is no plain number counts as 1."""
        bits = prod(map(int, re.findall(r"\d+", self.type)))
        extents = map(parse_integer, _EXTENT.findall(self.dimensions))
        return bits // 8 * self.vector * (self.count or 1) * prod(extents)


def declared_by(statement: Statement) -> list[Variable]:
    """Nothing, if the statement is no declaration."""
    if statement.kind is not Kind.DIRECTIVE or statement.name in (".loc", ".pragma", ".section", ".file"):
        return []
    return parse_declaration(f"{statement.name} {statement.arguments}")


def parse_declaration(text: str) -> list[Variable]:
    words, position = [], 0
    while match := _QUALIFIER.match(text, position):
        if match[2]:
            words.append(match[2].partition("::")[0])
        position = match.end()
    # In `.param .u64 .ptr .global p`, the first space is the variable's own.
    space = next((word for word in words if word in STATE_SPACES), None)
    if space is None:
        return []
    type_name = next((word for word in words if _TYPE.fullmatch(word)), "")
    vector = next((int(word[1:]) for word in words if word in ("v2", "v4", "v8")), 1)
    variables = []
    for declarator in split_operands(text[position:].strip()):
        if match := _DECLARATOR.fullmatch(declarator):
            name, count, dimensions, initialiser = match.groups()
            variables.append(
                Variable(
                    name=name,
                    space=space,
                    type=type_name,
                    vector=vector,
                    count=None if count is None else parse_integer(count),
                    dimensions="".join(dimensions.split()),
                    is_extern="extern" in words,
                    initialiser=(initialiser or "").strip(),
                )
            )
    return variables
