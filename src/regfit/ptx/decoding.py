"""One instruction's text to an `Op`: which registers it reads and writes, and what else it does."""

import re
from dataclasses import replace

from regfit.ptx.code import HOLE, READ, WRITE, Address, Form, Location, Op
from regfit.ptx.opcodes import Effect, Facts, Result, facts_of, is_fixed_special_register
from regfit.ptx.scopes import RegisterFile, Scope
from regfit.ptx.syntax import IDENTIFIER, NAME_IN_OPERAND, Statement, parse_integer

_ADDRESS = re.compile(rf"\[\s*({HOLE}|{IDENTIFIER})\s*(?:\+\s*(-?\s*\d\w*)\s*)?\]")


class Decoder:
    def __init__(self, registers: RegisterFile, entry_parameters: set[str], globals_: frozenset[str]) -> None:
        self.registers = registers
        self.entry_parameters = entry_parameters
        self.globals = globals_
        self.declared_late: set[str] = set()
        """Variables that the outermost scope declares after its first instruction."""
        self._forms: dict[tuple[object, ...], Form] = {}

    def decode(self, statement: Statement, scope: Scope, location: Location) -> Op:
        numbers: list[int] = []
        symbols: list[str] = []
        anchors: list[str] = []

        def hollow(match: re.Match[str]) -> str:
            found = scope.find(match[0])
            if found and found[1].space == "reg":
                numbers.append(self.registers.number(*found))
                return HOLE
            is_nested = found and found[0] is not self.registers.outermost and found[0].parent
            (anchors if is_nested or match[0] in self.declared_late else symbols).append(match[0])
            return match[0]

        guard = NAME_IN_OPERAND.sub(hollow, statement.guard)
        operands = tuple(NAME_IN_OPERAND.sub(hollow, operand) for operand in statement.operands)
        key = (statement.name, guard, operands, bool(anchors))
        if key not in self._forms:
            facts = self._facts(statement.name, operands, symbols, bool(anchors))
            self._forms[key] = _form(statement.name, facts, guard, operands, bool(anchors))
        return Op(self._forms[key], numbers, location)

    def _facts(self, opcode: str, operands: tuple[str, ...], symbols: list[str], is_anchored: bool) -> Facts:
        facts = facts_of(opcode)
        if facts.effect in (Effect.LOAD, Effect.STORE) and not any(_address(text, 0) for text in operands):
            # Such as `array[index]`, or an offset that is an expression.
            facts = replace(facts, effect=Effect.ORDERED)
        if facts.effect is Effect.UNKNOWN:
            return facts
        if any(self._changes_by_itself(symbol) for symbol in symbols):
            return replace(facts, effect=Effect.WALL) if facts.effect is not Effect.BRANCH else facts
        if facts.space == "param":
            # Other parameters carry a call's arguments and results.
            is_entry = self.entry_parameters and not is_anchored and self.entry_parameters.issuperset(symbols)
            return replace(
                facts, effect=Effect.PURE if is_entry and facts.effect is Effect.LOAD else Effect.WALL
            )
        if facts.space == "const" and facts.effect is Effect.LOAD:
            return replace(facts, effect=Effect.PURE)
        return facts

    def _changes_by_itself(self, symbol: str) -> bool:
        """`%clock`, `%smid` and any special register that we do not know."""
        if not symbol.startswith("%") or is_fixed_special_register(symbol):
            return False
        return symbol not in self.globals and not self.registers.outermost.find(symbol)


def _form(opcode: str, facts: Facts, guard: str, operands: tuple[str, ...], is_anchored: bool) -> Form:
    roles = [READ] * guard.count(HOLE)
    shapes: list[int | str] = []
    owned: list[int] = []
    address = None
    results = _result_count(opcode, facts, operands)
    for position, operand in enumerate(operands):
        holes = range(len(roles), len(roles) + operand.count(HOLE))
        shapes.append(holes[0] if operand == HOLE else operand)
        if facts.effect is Effect.UNKNOWN or (facts.owns_registers and operand.startswith("{")):
            owned.extend(holes)
        if operand.startswith("["):
            address = address or _address(operand, holes.start)
        roles += [_role(facts, position < results, operand, bool(guard))] * len(holes)
    text = f"{opcode} \t{', '.join(operands)};" if operands else f"{opcode};"
    return Form(
        opcode=opcode,
        facts=facts,
        text=f"@{guard} {text}" if guard else text,
        roles=tuple(roles),
        operands=tuple(shapes),
        address=address,
        owned=tuple(owned),
        is_guarded=bool(guard),
        is_anchored=is_anchored,
    )


def _result_count(opcode: str, facts: Facts, operands: tuple[str, ...]) -> int:
    """Results come first. All that stands before an address is one, as in `mbarrier.try_wait p, why, [a]`."""
    if facts.result is Result.READ or not operands or "[" in operands[0]:
        return 0
    if opcode.startswith("call"):
        return int(operands[0].startswith("("))
    return next((position for position, operand in enumerate(operands) if operand[:1] == "["), 1)


def _role(facts: Facts, is_result: bool, operand: str, is_guarded: bool) -> int:
    if facts.effect is Effect.UNKNOWN:
        return READ | WRITE
    if not is_result:
        return READ
    # A write that may not happen, or that sets one lane of a vector, keeps some of the old value.
    is_partial = is_guarded or facts.result is Result.UPDATED or "." in operand
    return READ | WRITE if is_partial else WRITE


def _address(operand: str, hole: int) -> Address | None:
    match = _ADDRESS.fullmatch(operand)
    if not match:
        return None
    try:
        offset = parse_integer("".join(match[2].split())) if match[2] else 0
    except ValueError:
        return None
    return Address(hole if match[1] == HOLE else match[1], offset)
