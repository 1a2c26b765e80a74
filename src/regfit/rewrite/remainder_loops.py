"""Let ptxas unroll a remainder loop whose trips have become known.

nvcc unrolls a loop of `n` trips by four, say, and leaves `n & 3` trips to a loop that it marks `nounroll`.
With a small `n`, that loop does all the work. The mask tells it from most loops that the user has marked.
"""

from dataclasses import replace

from regfit.ptx.code import BlockText, Code, Op
from regfit.ptx.opcodes import Effect
from regfit.ptx.operands import Literal
from regfit.ptx.values import values_of

_MASKS = (1, 3, 7, 15)


def unrolling_remainders(code: Code, known: set[int]) -> list[BlockText]:
    """The blocks' texts, without those pragmas. `known` are the registers that may have become constants."""
    values = values_of(code)
    pending = [register for op in values.ops if _is_mask(op) for register in op.writes if register in known]
    counts, headers = set(pending), set[int]()
    while pending:
        for position in values.uses.get(pending.pop(), ()):
            op, block = values.ops[position], values.block_at[position]
            loop, successors = code.flow.loop[block], code.flow.successors[block]
            if op.effect is Effect.PURE:
                pending += (fresh := known.intersection(op.writes) - counts)
                counts |= fresh
            elif op.effect is Effect.BRANCH and loop and not loop.blocks.issuperset(successors):
                headers.add(loop.header)
    return [_unmarked(text) if block in headers else text for block, text in enumerate(code.texts)]


def _is_mask(op: Op) -> bool:
    return op.name == "and" and any(isinstance(o, Literal) and o.integer in _MASKS for o in op.operands)


def _unmarked(text: BlockText) -> BlockText:
    pragmas = [line for line in text.head if line.split()[0] == ".pragma"]
    if [line.split()[1:] for line in pragmas] != [['"nounroll";']]:
        return text
    return replace(text, head=[line for line in text.head if line not in pragmas])
