"""Check that a variant's machine code waits for its slow instructions.

ptxas 12.9 and 13.0 can leave out the wait for a load at the end of a loop whose result the next trip reads,
which is where slots are reloaded. The kernel is then wrong only now and then, so no run is sure to show it.
"""

from regfit.binary.attributes import arch_number
from regfit.binary.cubin import function_code
from regfit.binary.encoding import jumps_with_scoreboard
from regfit.binary.flow import Flow
from regfit.binary.listing import disassembled
from regfit.binary.scoreboards import early_uses
from regfit.elf import Elf
from regfit.search.tracing import Trace, symbols_of
from regfit.toolchain import find_tool


def missing_wait(cubin: bytes, kernel: str, traced: Trace | None = None) -> str | None:
    """Says where. `traced` is the same machine code, if that has been disassembled already.

    Disassembling takes longer than assembling, so code whose every wait lies within a block is trusted.
    """
    code, arch = function_code(cubin), arch_number(Elf(cubin))
    symbols = [s for s in symbols_of(cubin, kernel) if jumps_with_scoreboard(code.get(s, b""), arch)]
    if not symbols:
        return None
    for flow in traced or map(Flow, disassembled(find_tool("nvdisasm"), cubin, symbols)):
        for instruction, register in early_uses(flow, code[flow.section.name], arch):
            return f"ptxas lets `{instruction.text}` use R{register} without waiting for it"
    return None
