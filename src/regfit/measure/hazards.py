"""What a kernel's PTX says about replaying it."""

import re
from collections.abc import Iterator

from regfit.diagnose.wording import listed
from regfit.measure.sweeps import FLOAT_FORMATS
from regfit.ptx.declarations import Variable, parse_declaration
from regfit.ptx.linkage import Needs

_CALLEES = {
    "vprintf": "It calls printf, and every replay would print again.",
    "malloc": "It allocates on the device's heap, which cannot be restored.",
    "free": "It frees on the device's heap, which cannot be restored.",
}
_OPCODES = {
    "sust": "It writes to a surface, which cannot be restored.",
    "sured": "It writes to a surface, which cannot be restored.",
    "multimem": "It writes to the memory of other GPUs.",
    "setmaxnreg": "It sets its own register count with setmaxnreg, so the count at its entry must stay.",
}
_BOUND_REFERENCES = ("texref", "surfref", "samplerref")
_STORE = re.compile(r"(st|atom|red)\.(?!param|local|shared)")


class Unreplayable(Exception):
    """This launch cannot be replayed safely. Nothing has been changed. The message is a sentence."""

    def __init__(self, reason: str, fix: str | None = None) -> None:
        super().__init__(reason)
        self.fix = fix


def check_code(needs: Needs) -> None:
    if reason := next(_reasons(needs), None):
        raise Unreplayable(reason)


def _reasons(needs: Needs) -> Iterator[str]:
    yield from (reason for name, reason in _CALLEES.items() if name in needs.names)
    yield from (reason for opcode, reason in _OPCODES.items() if needs.runs(opcode))
    if needs.needs_linking:
        external = [v.name for v in needs.variables if v.is_extern and v.space != "shared"]
        yield f"It uses {listed([*needs.unresolved, *external])} from another file, so it needs a link step."
    if any(s.name in (".callprototype", ".calltargets") for f in needs.functions for s in f.body):
        yield "It calls through pointers, which would lead a variant into the original's code."
    if any(variable.type in _BOUND_REFERENCES for variable in needs.variables):
        yield "It uses a texture or surface reference, which is bound to the original's module."


def parameters_of(needs: Needs) -> list[Variable]:
    return [parse_declaration(declaration)[0] for declaration in needs.functions[0].parameters]


def float_formats(needs: Needs) -> tuple[str, ...]:
    """Those in which the kernel may store its results. Memory itself does not say what it holds."""
    opcodes = {statement.name for function in needs.functions for statement in function.instructions()}
    stores = {opcode for opcode in opcodes if _STORE.match(opcode)}
    # A store of plain bits may hold a number of any format that the kernel computes in.
    is_untyped = not stores or any(re.search(r"\.[bu](16|32|64|128)$", opcode) for opcode in stores)
    words = {word.removesuffix("x2") for op in (opcodes if is_untyped else stores) for word in op.split(".")}
    return tuple(name for name in FLOAT_FORMATS if name in words)
