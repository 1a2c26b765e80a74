"""A kernel's machine code, with each instruction traced to the statement of the input that it comes from."""

import hashlib
from collections.abc import Sequence

from regfit.binary import read_cubin
from regfit.binary.cubin import function_code
from regfit.binary.flow import Flow
from regfit.binary.listing import disassembled
from regfit.errors import RegfitError
from regfit.inputs.kernels import kernels_of
from regfit.ptx.syntax import Function, Module
from regfit.search.assembler import Assembler
from regfit.toolchain import find_tool

Trace = list[Flow]
"""The kernel and its separately compiled callees. `ptx_line` holds a statement's offset in the input."""

_HIDES_LINES = ("-suppress-debug-info", "--suppress-debug-info")


class Untraceable(RegfitError):
    """The machine code cannot be traced, so nothing that needs it can be shown."""


def code_digest(cubin: bytes, kernel: str) -> bytes:
    code = function_code(cubin)
    return hashlib.sha256(b"".join(code.get(symbol, b"") for symbol in symbols_of(cubin, kernel))).digest()


def symbols_of(cubin: bytes, kernel: str) -> list[str]:
    """The kernel's, and those of its separately compiled callees."""
    callees = next(k.callees for k in kernels_of(read_cubin(cubin)) if k.name == kernel)
    return [kernel, *(callee.symbol for callee in callees if callee.symbol)]


def trace(module: Module, kernel: str, assembler: Assembler, flags: Sequence[str], digest: bytes) -> Trace:
    """Builds the module again with a line table. That must give the code of which this is the digest."""
    text, offsets = _one_statement_a_line(module)
    traced = assembler.without(_HIDES_LINES)(text, [*flags, *["-lineinfo"] * (not assembler.is_debug)]).cubin
    if code_digest(traced, kernel) != digest:
        raise Untraceable("ptxas makes other code of it with -lineinfo")
    sections = list(disassembled(find_tool("nvdisasm"), traced, symbols_of(traced, kernel)))
    if not any(each.ptx_line for section in sections for each in section.instructions):
        raise Untraceable("ptxas gives it no line table")
    for section in sections:
        section.instructions = [
            i._replace(ptx_line=offsets.get(i.ptx_line or 0)) for i in section.instructions
        ]
    return [Flow(section) for section in sections]


def _one_statement_a_line(module: Module) -> tuple[str, dict[int, int]]:
    """The text, and for each of its lines the offset of the statement there."""
    lines: list[str] = []
    offsets: dict[int, int] = {}
    for item in module.items:
        if not isinstance(item, Function) or not item.body:
            lines += item.text.split("\n")
            continue
        lines += " ".join([item.signature, *(directive.text for directive in item.directives)]).split("\n")
        for statement in item.body:
            for line in statement.text.split("\n"):
                lines.append(line)
                offsets[len(lines)] = statement.offset
    return "\n".join([*lines, ""]), offsets
