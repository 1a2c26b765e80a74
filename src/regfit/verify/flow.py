"""The control flow that both kernels share, and liveness in each."""

from regfit.verify.names import GLOBAL_MEMORY, SHARED_MEMORY
from regfit.verify.program import Block


class Flow:
    def __init__(self, blocks: list[Block]) -> None:
        self.successors = [sorted(set(block.successors)) for block in blocks]
        self.order = _reverse_postorder(self.successors)
        """The reachable blocks."""
        self.rank = {block: rank for rank, block in enumerate(self.order)}
        self.earlier: list[list[int]] = [[] for _ in blocks]
        """The predecessors that come before a block in the order."""
        self.later: list[list[int]] = [[] for _ in blocks]
        """The others, each of which closes a loop."""
        for block in self.order:
            for successor in self.successors[block]:
                is_forward = self.rank[block] < self.rank[successor]
                (self.earlier if is_forward else self.later)[successor].append(block)
        self._spans = self._dominator_spans()

    def dominates(self, first: int, second: int) -> bool:
        start, end = self._spans[first]
        return start <= self._spans[second][0] < end

    def live_in(self, blocks: list[Block]) -> dict[int, list[int]]:
        """For each reachable block, the cells that may be read before they are written."""
        live: dict[int, set[int]] = {}
        written: dict[int, set[int]] = {}
        for block in self.order:
            live[block], written[block] = {GLOBAL_MEMORY, SHARED_MEMORY}, set()
            for instruction in reversed(blocks[block].instructions):
                written[block].update(instruction.targets)
                live[block].difference_update(instruction.targets)
                live[block].update(instruction.reads)
        stale = set(self.order)
        while stale:
            for block in reversed(self.order):
                if block in stale:
                    stale.remove(block)
                    known = len(live[block])
                    for successor in self.successors[block]:
                        live[block] |= live[successor] - written[block]
                    if len(live[block]) > known:
                        stale.update(self.earlier[block], self.later[block])
        return {block: list(cells) for block, cells in live.items()}

    def _dominator_spans(self) -> dict[int, tuple[int, int]]:
        """Numbers the dominator tree so that a block's span holds the starts of those that it dominates."""
        parents = self._immediate_dominators()
        sizes = dict.fromkeys(self.order, 1)
        for block in reversed(self.order[1:]):
            sizes[parents[block]] += sizes[block]
        spans, free = {0: (0, sizes[0])}, {0: 1}
        for block in self.order[1:]:
            start = free[parents[block]]
            free[parents[block]] += sizes[block]
            spans[block], free[block] = (start, start + sizes[block]), start + 1
        return spans

    def _immediate_dominators(self) -> dict[int, int]:
        """The iteration of Cooper, Harvey and Kennedy."""
        parents, changed = {0: 0}, True
        while changed:
            changed = False
            for block in self.order[1:]:
                parent, *others = (
                    p for p in reversed(self.earlier[block] + self.later[block]) if p in parents
                )
                for other in others:
                    while parent != other:
                        if self.rank[parent] > self.rank[other]:
                            parent = parents[parent]
                        else:
                            other = parents[other]
                changed |= parents.get(block) != parent
                parents[block] = parent
        return parents


def _reverse_postorder(successors: list[list[int]]) -> list[int]:
    """Visiting the last successor first keeps the order close to the text's, so loops stay together."""
    finished, seen = [], {0}
    path = [(0, list(successors[0]))]
    while path:
        block, waiting = path[-1]
        if not waiting:
            finished.append(block)
            path.pop()
        elif (successor := waiting.pop()) not in seen:
            seen.add(successor)
            path.append((successor, list(successors[successor])))
    return finished[::-1]
