"""One instruction, reduced to what it reads, what it writes, and a shape in which no register is named."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from regfit.ptx.syntax import IDENTIFIER, Statement, parse_integer
from regfit.verify.arithmetic import Arithmetic, arithmetic_of, literal_bits
from regfit.verify.effects import CONSTANT_SPECIAL_REGISTER, UNKNOWN, Effect, Facts, Writes, facts_of
from regfit.verify.names import CARRY, Names, Register, Symbol
from regfit.verify.unproved import Unproved, quote

_NAME = re.compile(rf"(?<![\w$.%])({IDENTIFIER})\s*(\.\w+)?", re.ASCII)
_ADDRESS = re.compile(rf"\[\s*({IDENTIFIER}|\d\w*)\s*(?:(?:\+|(?=-))\s*(-?)\s*(\w+)\s*)?\]", re.ASCII)
_ON_WORDS = re.compile(r"(mul|madc?)\.(lo|hi)(\.cc)?\.[su]32")
_ON_FLOATS = re.compile(r"(add|sub|mul|fma|neg)(\.r[nzmp])?(\.ftz)?(\.sat)?(\.b?f(16|32|64)(x2)?)+")
_LANES = {f".{letter}": lane for letters in ("xyzw", "rgba") for lane, letter in enumerate(letters)}
_PLAIN_ACCESSES = (Effect.CONSTANT_LOAD, Effect.READ_ONLY_LOAD, Effect.LOAD, Effect.STORE, Effect.HINT)


class Leaf(NamedTuple):
    """An operand that is no register: the bits of a literal, or the name of a symbol or special register."""

    width: int
    content: int | str


class Access(NamedTuple):
    """The base of the address is the instruction's first source."""

    space: str
    width: int
    offset: int
    size: int


@dataclass(slots=True)
class Instruction:
    statement: Statement
    effect: Effect
    shape: str
    """The opcode, and the operands with each register's width in place of its name."""
    sources: tuple[int | Leaf, ...]
    targets: tuple[int, ...]
    guard: int | None = None
    negated: bool = False
    arithmetic: Arithmetic | None = None
    access: Access | None = None
    grouped: tuple[int, ...] = ()
    """The cells named within braces."""

    @property
    def reads(self) -> list[int]:
        cells = [source for source in self.sources if isinstance(source, int)]
        return cells if self.guard is None else [*cells, self.guard, *self.targets]


class _Operand(NamedTuple):
    shape: str
    cells: tuple[int, ...]
    width: int = 0
    """Zero, unless the operand is one scalar register."""


class Decoder:
    def __init__(self, names: Names, outer_names: Container[str], is_kernel: bool) -> None:
        """`outer_names` are the parameters, and what the module declares."""
        self._is_kernel = is_kernel
        self.names = names
        self._outer_names = outer_names
        self._is_volatile = False

    def decode(self, statement: Statement, texts: list[str]) -> Instruction:
        """`texts` are the operands, without the label of a branch."""
        if statement.arguments.startswith("."):
            raise Unproved(f"a comment splits the opcode of {quote(statement)}")
        self._is_volatile = False
        facts = facts_of(statement.name)
        operands = [self._operand(text) for text in texts]
        if self._is_volatile and facts.effect is not Effect.CLOBBER:
            facts = Facts(Effect.CLOBBER, facts.writes, facts.reads_carry, facts.writes_carry)
        instruction = _general(statement, facts, operands)
        if instruction.effect is Effect.PURE:
            _read_arithmetic(instruction, operands)
            _read_literal_words(instruction, operands)
            _read_floats(instruction, operands)
        elif instruction.effect in _PLAIN_ACCESSES:
            self._read_access(instruction, facts, texts, operands)
        if statement.guard:
            guard = self._operand(statement.guard.removeprefix("!"))
            if guard.width != 1:
                raise Unproved(f"the guard of {quote(statement)} is no declared predicate")
            instruction.guard, instruction.negated = guard.cells[0], statement.guard[0] == "!"
        return instruction

    def _operand(self, text: str) -> _Operand:
        if text.startswith("%"):
            found = self.names.find(text)
            if isinstance(found, Register) and len(found.cells) == 1:
                return _Operand(f"#{found.width}", found.cells, found.width)
        for name, _ in _NAME.findall(text) if "[" in text else ():
            found = self.names.find(name)
            if isinstance(found, Register) and found.is_signed and found.width < 32:
                # ptxas extends its sign. Nowhere else does a register's type change a result.
                raise Unproved(f"the address in {name} is signed and narrow")
        cells: list[int] = []
        shape = "".join(_NAME.sub(lambda match: self._name(match[1], match[2] or "", cells), text).split())
        is_scalar = shape[:1] == "#" and shape[1:].isdigit()
        return _Operand(shape, tuple(cells), int(shape[1:]) if is_scalar else 0)

    def _name(self, name: str, suffix: str, cells: list[int]) -> str:
        found = self.names.find(name)
        if found is None:
            self._is_volatile |= not (name in self._outer_names or CONSTANT_SPECIAL_REGISTER.fullmatch(name))
            return name + suffix
        if isinstance(found, Symbol):
            return found.identity + suffix
        if len(found.cells) == 1:
            cells += found.cells
            return f"#{found.width}{suffix}"
        if not suffix:
            cells += found.cells
            return "{" + ",".join([f"#{found.width}"] * len(found.cells)) + "}"
        if _LANES.get(suffix, len(found.cells)) >= len(found.cells):
            raise Unproved(f"{name} has no lane {suffix}")
        cells.append(found.cells[_LANES[suffix]])
        return f"#{found.width}"

    def _read_access(
        self, instruction: Instruction, facts: Facts, texts: list[str], operands: list[_Operand]
    ) -> None:
        place = 0 if facts.effect in (Effect.STORE, Effect.HINT) else 1
        is_whole = len(texts) == 1 if facts.effect is Effect.HINT else len(texts) > 1
        address = split_address(texts[place]) if is_whole else None
        base = self._operand(address[0]) if address else None
        if address is None or base is None or (base.cells and not base.width):
            instruction.effect = Effect.CLOBBER if facts.effect is Effect.STORE else Effect.ORDERED
            return
        if not base.cells:
            # Without a state space, a name stands for its generic address, which is not what `mov` gives.
            name = base.shape if facts.space else f"generic({base.shape})"
            instruction.sources = (Leaf(64, name), *instruction.sources)
        symbol = self.names.find(address[0])
        is_of_call = not self._is_kernel or (isinstance(symbol, Symbol) and symbol.space == "param")
        if facts.effect is Effect.CONSTANT_LOAD and facts.space == "param" and is_of_call:
            # Unlike the kernel's own parameters, those of a call are written.
            instruction.effect = Effect.LOAD
        others = ",".join(operand.shape for index, operand in enumerate(operands) if index != place)
        name = instruction.statement.name
        name = name.replace(".nc", "", 1) if facts.effect is Effect.READ_ONLY_LOAD else name
        # The hint changes neither the value stored nor who sees it when.
        name = name.replace(".L1::no_allocate", "", 1) if facts.effect is Effect.STORE else name
        instruction.shape = f"{name} {others}"
        # A device function's parameter lies in local memory once its address is taken.
        space = "local" if facts.space == "param" and not self._is_kernel else facts.space
        instruction.access = Access(space, base.width or 64, address[1], facts.size)


def split_address(text: str) -> tuple[str, int] | None:
    """The base and the offset of `[base+offset]`."""
    match = _ADDRESS.fullmatch(text)
    try:
        return (match[1], parse_integer(match[2] + match[3]) if match[3] else 0) if match else None
    except ValueError:
        return None


def _general(statement: Statement, facts: Facts, operands: list[_Operand]) -> Instruction:
    first = operands[0] if operands else _Operand("[]", ())
    if facts.effect is Effect.PURE and not first.cells and first.shape != "_":
        facts = UNKNOWN
    results = _results(facts.writes, operands)
    sources = tuple([cell for operand in operands[results:] for cell in operand.cells])
    if facts.writes is Writes.ANYTHING:
        targets = sources
    elif facts.writes is Writes.ACCUMULATOR or results == 1:
        targets = first.cells
    else:
        targets = tuple([cell for operand in operands[:results] for cell in operand.cells])
    if facts.reads_carry:
        sources += (CARRY,)
    if facts.writes_carry:
        targets += (CARRY,)
    shape = f"{statement.name} {','.join([operand.shape for operand in operands])}"
    if facts.writes is Writes.ANYTHING:  # it matters which operands are one register
        shape += str([sources.index(cell) for cell in sources])
    instruction = Instruction(statement, facts.effect, shape, sources, targets)
    if "{" in shape:
        instruction.grouped = tuple(c for operand in operands if "{" in operand.shape for c in operand.cells)
    return instruction


def _results(writes: Writes, operands: list[_Operand]) -> int:
    """How many operands, from the first on, are only written. `tcgen05.ld.red` has two."""
    if writes is Writes.RESULTS and operands:
        return int(operands[0].shape[:1] == "(")
    if writes is not Writes.FIRST or not operands or "[" in operands[0].shape:
        return 0
    for count, operand in enumerate(operands):
        if operand.shape[:1] == "[":
            return count
    return 1


def _read_arithmetic(instruction: Instruction, operands: list[_Operand]) -> None:
    """Marks what can be calculated with. Anything unusual stays an uninterpreted operation."""
    arithmetic = arithmetic_of(instruction.statement.name)
    if not arithmetic or len(operands) != len(arithmetic.sources) + 1:
        return
    if operands[0].width != arithmetic.width:
        return
    sources: list[int | Leaf] = []
    for operand, width in zip(operands[1:], arithmetic.sources, strict=True):
        if operand.width == width:
            sources.append(operand.cells[0])
        elif operand.cells or "{" in operand.shape:
            return
        else:
            bits = literal_bits(operand.shape, width, arithmetic.kind)
            if bits is None and arithmetic.kind == "f":
                return
            if width > arithmetic.width and (bits is None or bits >> arithmetic.width):
                return  # ptxas cuts a literal amount to the width of what is shifted
            sources.append(Leaf(width, operand.shape if bits is None else bits))
    instruction.sources, instruction.arithmetic = tuple(sources), arithmetic


def _read_literal_words(instruction: Instruction, operands: list[_Operand]) -> None:
    """In a multiplication that stays uninterpreted, a literal equals a register that holds its bits."""
    if instruction.arithmetic or not _ON_WORDS.fullmatch(instruction.statement.name):
        return
    words: list[int | Leaf] = []
    for operand in operands[1:]:
        if operand.width == 32:
            words.append(operand.cells[0])
        elif not operand.cells and (bits := literal_bits(operand.shape, 32, "u")) is not None:
            words.append(Leaf(32, bits))
        else:
            return
    instruction.shape = f"{instruction.statement.name} {operands[0].shape}{',#32' * len(words)}"
    instruction.sources = (*words, *[CARRY] * instruction.statement.name.startswith("madc"))


def _read_floats(instruction: Instruction, operands: list[_Operand]) -> None:
    """The shape of float arithmetic is its opcode alone, so that an fma can be matched with a product."""
    width = operands[0].width
    if not width or not _ON_FLOATS.fullmatch(instruction.statement.name):
        return
    sources: list[int | Leaf] = []
    for operand in operands[1:]:
        if operand.width:
            sources.append(operand.cells[0])
        elif operand.cells or "{" in operand.shape:
            return
        else:
            bits = literal_bits(operand.shape, width, "f")
            sources.append(Leaf(width, f"the float {operand.shape}" if bits is None else bits))
    if len(sources) == {"neg": 1, "fma": 3}.get(instruction.statement.name[:3], 2):
        instruction.shape, instruction.sources = instruction.statement.name, tuple(sources)
