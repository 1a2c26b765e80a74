"""Which variables are live at the edges of blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from regfit.ptx.flow import Flow


class Access(Protocol):
    @property
    def reads(self) -> Sequence[int]: ...

    @property
    def writes(self) -> Sequence[int]: ...


@dataclass(frozen=True)
class Liveness:
    entering: list[set[int]]
    leaving: list[set[int]]


def liveness(flow: Flow, blocks: Sequence[Sequence[Access]]) -> Liveness:
    """What some path reads before it writes it."""
    entering: list[set[int]] = [set() for _ in blocks]
    leaving: list[set[int]] = [set() for _ in blocks]
    written: list[set[int]] = [set() for _ in blocks]
    for block in flow.order:
        for access in reversed(blocks[block]):
            entering[block].difference_update(access.writes)
            entering[block].update(access.reads)
            written[block].update(access.writes)
    stale = set(flow.order)
    while stale:
        for block in reversed(flow.order):
            if block not in stale:
                continue
            stale.remove(block)
            for successor in flow.successors[block]:
                leaving[block] |= entering[successor]
            known = len(entering[block])
            entering[block] |= leaving[block] - written[block]
            if len(entering[block]) != known:
                stale.update(flow.predecessors[block])
    return Liveness(entering, leaving)


def without_unset(flow: Flow, blocks: Sequence[Sequence[Access]], live: Liveness) -> Liveness:
    """Leave out a variable where no path has written it yet: there it takes no register."""
    suspects = live.entering[0]
    if not suspects:
        return live
    written = {b: suspects.intersection(r for access in blocks[b] for r in access.writes) for b in flow.order}
    unset_before = {block: set(suspects) for block in flow.order}
    changed = True
    while changed:
        changed = False
        for block in flow.order:
            unset_after = unset_before[block] - written[block]
            for successor in flow.successors[block]:
                if not unset_before[successor] <= unset_after:
                    unset_before[successor] &= unset_after
                    changed = True
    entering, leaving = list(live.entering), list(live.leaving)
    for block in flow.order:
        entering[block] = entering[block] - unset_before[block]
        leaving[block] = leaving[block] - (unset_before[block] - written[block])
    return Liveness(entering, leaving)
