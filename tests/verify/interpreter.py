"""Runs one thread of a rewritten random kernel on real bits, as a second opinion on what verify proves.

Integer arithmetic, copies, comparisons, memory and branches have their true meaning. Any other result is a
hash of the opcode and its inputs. Registers must belong to the outermost scope, as the passes leave them.
"""

import operator
import re
import zlib

from regfit.ptx.declarations import declared_by
from regfit.ptx.syntax import Kind

MOST_STEPS = 20_000
INTEGER = {
    "mov": lambda a: a,
    "cvt": lambda a: a,
    "neg": operator.neg,
    "add": operator.add,
    "sub": operator.sub,
    "xor": operator.xor,
    "and": operator.and_,
    "rem": lambda a, b: a % (b or 1),
    "shl": lambda a, b: a << min(b % 2**32, 64),
    "shr": lambda a, b: a >> min(b % 2**32, 64),
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
}
ORDERED = ("bar", "call", "atom", "shfl", "vote")


def scramble(*things):
    text = repr(things).encode()
    return zlib.crc32(text) << 32 | zlib.crc32(text[::-1])


class Thread:
    def __init__(self, function, block, seed):
        self.body, self.seed = function.body, seed
        self.widths = {v.name: v for s in self.body for v in declared_by(s) if v.space == "reg"}
        self.registers = {"%nctaid.y": 1 + seed % 100}
        for axis, extent in zip("xyz", block, strict=True):
            self.registers |= {f"%ntid.{axis}": extent, f"%tid.{axis}": scramble(seed, axis) % extent}
        self.memory, self.events = {}, []

    def run(self):
        """Returns all that another thread or the host could see."""
        position = 0
        for _ in range(MOST_STEPS):
            if position is None or position == len(self.body):
                return self.events, self.visible()
            statement = self.body[position]
            position += 1
            if statement.kind is Kind.INSTRUCTION and self.is_enabled(statement.guard):
                position = self.step(statement, position)
        return "endless"

    def visible(self):
        return {place: byte for place, byte in self.memory.items() if place[0] != "slots"}

    def is_enabled(self, guard):
        return not guard or self.read(guard.lstrip("!")) != guard.startswith("!")

    def step(self, statement, position):
        words, operands = statement.name.split("."), statement.operands
        if words[0] in ("ret", "exit"):
            return None
        if words[0] == "bra":
            return self.label(operands[0], position)
        if words[0] == "brx":
            targets = self.body[self.label(operands[1], position) + 1].operands
            return self.label(targets[self.read(operands[0]) % len(targets)], position)
        if words[0] in ("ld", "st"):
            self.access(words, operands)
        elif words[0] not in ("pmevent", "prefetch"):
            self.compute(words, operands)
        return position

    def label(self, name, position):
        places = [i for i, s in enumerate(self.body) if s.kind is Kind.LABEL and s.name == name]
        return next((place for place in places if place >= position), places[0])

    def access(self, words, operands):
        data, address = operands if words[0] == "ld" else reversed(operands)
        base, _, offset = address.strip("[]").partition("+")
        start, size = self.read(base) + int(offset or 0), int(words[-1][1:]) // 8
        space = "slots" if {"volatile", "shared"} <= set(words) else words[1 + ("volatile" in words)]
        for lane, name in enumerate(self.lanes(data)):
            places = [(space, (start + lane * size + byte) % 2**64) for byte in range(size)]
            if words[0] == "st":
                self.memory.update(zip(places, self.read(name, 8 * size).to_bytes(size), strict=True))
            else:
                content = bytes(self.memory.get(p, scramble(self.seed, p) % 251) for p in places)
                self.write(name, int.from_bytes(content, signed=words[-1][0] == "s"))

    def compute(self, words, operands):
        names = [name for operand in operands[1:] for name in self.lanes(operand)]
        inputs = [self.read(name) for name in names]
        if words[0] in ("addc", "subc", "madc"):
            inputs.append(self.read("carry"))
        if words[0] in ORDERED:
            self.events.append((words, inputs, self.visible()))
        if "cc" in words:
            self.registers["carry"] = scramble(words, inputs)
        for lane, target in enumerate(self.lanes(operands[0])):
            exact = _exact(words, inputs) if len(names) == len(operands) - 1 else None
            self.write(target, scramble(words, inputs, lane) >> 7 if exact is None else exact)

    def lanes(self, operand):
        if operand in self.widths and self.widths[operand].vector > 1:
            return [f"{operand}.{lane}" for lane in "xyzw"[: self.widths[operand].vector]]
        return [name.strip() for name in operand.strip("{}()").split(",")]

    def read(self, name, width=64):
        if re.fullmatch(r"0[fd]\w+|-?\d+", name):
            return (int(name[2:], 16) if name[1:2] in ("f", "d") else int(name)) % 2**width
        return self.registers.get(name, scramble(self.seed, name) % 2 ** min(self.width(name), 31)) % 2**width

    def write(self, name, value):
        self.registers[name] = value % 2 ** self.width(name)

    def width(self, name):
        declared = self.widths.get(name.partition(".")[0].rstrip("0123456789"))
        if declared is None:
            return 64
        return 1 if declared.type == "pred" else int(declared.type[1:])


def _exact(words, inputs):
    if words[0] == "mov" or words == ["and", "pred"]:
        return INTEGER[words[0]](*inputs)
    if not re.fullmatch(r"[bsu]\d+", words[-1]) or {"cc", "hi", "rn"} & set(words):
        return None
    width = int(words[-1][1:])
    half = 2 ** (width - 1) if words[-1][0] == "s" else 0
    values = [(value + half) % 2**width - half for value in inputs[:2]] + inputs[2:]
    if words[0] == "setp":
        return int(getattr(operator, words[1])(*values))
    return INTEGER[words[0]](*values) if words[0] in INTEGER else None
