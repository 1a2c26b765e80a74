"""The traits that machine code still shows, for a kernel whose PTX is not at hand."""

import re
from dataclasses import dataclass

from regfit.binary.listing import Instruction, Listing, Place
from regfit.diagnose.evidence.traits import (
    Call,
    FrameUse,
    Routine,
    Traits,
    is_library_function,
    routine_kind,
)

# Above this, sinf and cosf reduce their argument in a local array.
_TRIG_THRESHOLD = re.compile(r"\b105615\b")
_FIXED_SLOT = re.compile(r"\[R1(\+-?0x[0-9a-f]+)?\]")


@dataclass(frozen=True)
class MachineCode:
    """What the rules need of a listing, which is too large to keep."""

    traits: Traits
    declared_at: Place | None
    peaks: dict[str, int]
    """The most live registers in the kernel's own code, and in each function that was compiled into it."""


def summarise(listing: Listing) -> MachineCode:
    peaks: dict[str, int] = {}
    for instruction, count in zip(listing.instructions, listing.counts, strict=True):
        peaks[instruction.routine] = max(count, peaks.get(instruction.routine, 0))
    first = listing.instructions[0].source if listing.instructions else ()
    return MachineCode(_traits(listing), first[-1] if first else None, peaks)


def _traits(listing: Listing) -> Traits:
    own = [
        instruction for instruction in listing.instructions if not is_library_function(instruction.routine)
    ]
    calls = [Call(i.routine, i.target, i.source) for i in own if i.mnemonic in ("CALL", "CAL", "JCAL")]
    routines = [Routine(kind, call.chain) for call in calls if (kind := routine_kind(call.callee or ""))]
    reductions = [i.source for i in own if i.mnemonic == "FSETP" and _TRIG_THRESHOLD.search(i.operands)]
    routines += [Routine("trigonometry", chain) for chain in reductions]
    uses = [FrameUse("indexed", None, i.source) for i in own if _is_indexed(i) and i.source not in reductions]
    return Traits(
        calls=tuple(calls), routines=tuple(dict.fromkeys(routines)), frame_uses=tuple(dict.fromkeys(uses))
    )


def _is_indexed(instruction: Instruction) -> bool:
    is_local = instruction.mnemonic in ("LDL", "STL") and not instruction.spill
    return is_local and not _FIXED_SLOT.search(instruction.operands)
