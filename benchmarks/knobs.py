"""What ptxas alone can be told, to hold a kernel to a budget. None of regfit's passes is used here."""

import itertools
import math
import re
from dataclasses import dataclass

from regfit.ptx.reader import parse_module

LEVELS = (0, 5, 10)
_DEFAULT_LEVEL = 5
_FIRST_VERSION_WITH_SHARED_SPILLS = (8, 7)
_BOUNDS = (".maxnreg", ".maxntid", ".minnctapersm")
# Each quarter of an SM has 16,384 registers, and gives them to warps in steps of 8 for each thread.
_QUARTERS, _REGISTERS_PER_LANE, _STEP = 4, 512, 8
_MOST_REGISTERS = 255


@dataclass(frozen=True)
class Knobs:
    launch_bounds: bool
    """Ask for resident blocks, as `__launch_bounds__` does, and not only for registers."""
    level: int
    shared_spills: bool

    def __str__(self) -> str:
        bounds = "bounds" if self.launch_bounds else "maxnreg"
        return f"{bounds}, level {self.level}" + (", smem" if self.shared_spills else "")

    @property
    def flags(self) -> tuple[str, ...]:
        return (f"--register-usage-level={self.level}",)

    def directives(self, threads: int, budget: int) -> list[str]:
        """Those that follow the block size."""
        cap = f".maxnreg {budget}"
        if not self.launch_bounds:
            return [cap]
        warps = math.ceil(threads / 32)
        blocks = _QUARTERS * (_REGISTERS_PER_LANE // (_STEP * math.ceil(budget / _STEP))) // warps
        allowed = _REGISTERS_PER_LANE // math.ceil(warps * blocks / _QUARTERS) // _STEP * _STEP
        return [f".minnctapersm {blocks}", *([cap] if min(allowed, _MOST_REGISTERS) > budget else [])]

    def apply(self, ptx: str, threads: int, budget: int) -> str:
        """`ptx` holds one kernel."""
        module = parse_module(ptx)
        (kernel,) = module.kernels
        kernel.directives = [directive for directive in kernel.directives if directive.name not in _BOUNDS]
        # ptxas takes only one of the two, and `.reqntid` tells it more.
        size = [] if kernel.directive(".reqntid") else [f".maxntid {threads}, 1, 1"]
        kernel.signature += "".join(f"\n{line}" for line in (*size, *self.directives(threads, budget)))
        if not self.shared_spills:
            return module.text
        kernel.body[0].text += '\n.pragma "enable_smem_spilling";'
        major, minor = max(module.version, _FIRST_VERSION_WITH_SHARED_SPILLS)
        return re.sub(r"(?m)^\.version\s+\d+\.\d+", f".version {major}.{minor}", module.text, count=1)


ALL_KNOBS = tuple(itertools.starmap(Knobs, itertools.product((False, True), LEVELS, (False, True))))
PLAIN_CAP = Knobs(launch_bounds=False, level=_DEFAULT_LEVEL, shared_spills=False)
