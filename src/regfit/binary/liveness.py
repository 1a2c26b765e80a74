"""Which registers are live at each machine instruction.

ptxas predicates a great deal, and a predicated write does not end the old value's life. Alone, that rule
would keep the register of `@P0 LDG R4` and `@P0 STG R4` live back to whatever last used it. So beside the
live registers the analysis carries, for each guard, those of them that are not needed when the guard holds.
"""

import heapq
from dataclasses import dataclass, field

from regfit.binary.flow import Block, Flow, negated
from regfit.binary.instruction import STACK_POINTER


@dataclass
class _Need:
    live: int = 0
    unless: dict[str, int] = field(default_factory=dict)
    """For a guard, the live registers that are dead if it holds."""

    def add(self, other: "_Need", guard: str) -> None:
        """Take in what a successor needs, which is reached only if `guard` holds."""
        theirs = dict(other.unless)
        live = other.live
        if guard:
            live &= ~theirs.get(guard, 0)
            theirs[negated(guard)] = live
        both = self.live | live
        merged = {
            key: (self.unless.get(key, 0) | ~self.live) & (theirs.get(key, 0) | ~live) & both
            for key in self.unless.keys() | theirs.keys()
        }
        self.live, self.unless = both, {key: mask for key, mask in merged.items() if mask}

    def step(self, guard: str, reads: int, writes: int, predicates: tuple[str, ...]) -> None:
        """Go back over one instruction."""
        unless = self.unless
        for predicate in predicates:
            unless.pop(predicate, None)
            unless.pop(f"!{predicate}", None)
        opposite = negated(guard) if guard else ""
        if guard and guard.lstrip("!") not in predicates:
            unless[guard] = unless.get(guard, 0) | writes & self.live
            writes = unless[guard] & unless.get(opposite, 0)
        elif guard:
            writes = 0
        kept = self.live & ~writes
        unneeded = unless.get(opposite, 0) & kept | reads & ~kept
        self.unless = {key: left for key, mask in unless.items() if (left := mask & kept & ~reads)}
        if guard and unneeded:
            self.unless[opposite] = unneeded
        self.live = kept | reads


class Liveness:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.after = [0] * len(flow.instructions)
        """What is read later, within the instruction's own routine or as its result."""
        self._before = [_Need() for _ in flow.blocks]
        self._results = dict.fromkeys(flow.entries, 0)
        self._callers: dict[str, list[int]] = {name: [] for name in flow.entries}
        self._returns: dict[str, list[int]] = {name: [] for name in flow.entries}
        for number, block in enumerate(flow.blocks):
            if block.callee:
                self._callers[block.callee].append(number)
            if block.returns:
                self._returns[block.routine].append(number)
        self._solve()
        self._drop_undefined()
        self.call_sites: dict[str, int] = {}
        """For each routine that is called, the call across which the most registers are kept."""
        self._kept: dict[str, int] = {}
        for routine in flow.entries:
            self.kept(routine)

    def in_use(self) -> list[int]:
        """For each instruction: its results, what is read later, and what its callers keep meanwhile."""
        return [
            after | instruction.writes | self._kept[instruction.routine] | STACK_POINTER
            for after, instruction in zip(self.after, self.flow.instructions, strict=True)
        ]

    def kept(self, routine: str) -> int:
        """What the callers keep in registers while `routine` runs."""
        if routine not in self._kept:
            self._kept[routine] = 0  # which ends a recursion
            for number in self._callers[routine]:
                block = self.flow.blocks[number]
                call = block.end - 1
                mask = self.after[call] & ~self.flow.writes[call] | self.kept(block.routine)
                is_first = routine not in self.call_sites
                if block.routine != routine and (
                    is_first or mask.bit_count() > self._kept[routine].bit_count()
                ):
                    self._kept[routine], self.call_sites[routine] = mask, call
        return self._kept[routine]

    def _solve(self) -> None:
        """Sweep from the end to the start, and again over just the blocks that a sweep left out of date."""
        pending = set(range(len(self.flow.blocks)))
        while pending:
            sweep = [-number for number in pending]
            heapq.heapify(sweep)
            while sweep:
                number = -heapq.heappop(sweep)
                pending.remove(number)
                for stale in self._update(number):
                    if stale not in pending and stale < number:
                        heapq.heappush(sweep, -stale)
                    pending.add(stale)

    def _update(self, number: int) -> list[int]:
        """Work out one block again, and name the blocks that depend on what changed."""
        flow = self.flow
        block = flow.blocks[number]
        need = _Need()
        for edge in block.successors:
            need.add(self._before[edge.block], edge.guard)
        stale = self._cross_call(block, need)
        for index in range(block.end - 1, block.start - 1, -1):
            self.after[index] = need.live
            guard = flow.instructions[index].guard
            if guard or need.unless:
                need.step(
                    guard, flow.reads[index], flow.writes[index], flow.section.effects[index].predicates
                )
            else:
                need.live = need.live & ~flow.writes[index] | flow.reads[index]
        need.add(self._before[number], "")  # so that it only ever grows, and the sweeps end
        if need != self._before[number]:
            self._before[number] = need
            stale += block.predecessors
            if flow.entries[block.routine] == number:
                stale += self._callers[block.routine]
        return stale

    def _cross_call(self, block: Block, need: _Need) -> list[int]:
        last = block.end - 1
        if block.returns:
            self.flow.reads[last] |= self._results[block.routine]
            need.add(_Need(self._results[block.routine]), self.flow.instructions[last].guard)
        if block.calls:
            need.unless.clear()  # the callee may write any predicate
        if block.callee:
            self.flow.reads[last] |= self._before[self.flow.entries[block.callee]].live
            if results := need.live & self.flow.writes[last] & ~self._results[block.callee]:
                self._results[block.callee] |= results
                return list(self._returns[block.callee])
        return []

    def _drop_undefined(self) -> None:
        """A register that nothing can have written yet holds no value, even if some path would read it."""
        flow = self.flow
        if not flow.section.is_kernel:
            return
        own = [number for number, block in enumerate(flow.blocks) if block.routine == flow.section.name]
        defined = [0] * len(flow.blocks)
        changed = True
        while changed:
            changed = False
            for number in own:
                block = flow.blocks[number]
                mask = defined[number]
                for writes in flow.writes[block.start : block.end]:
                    mask |= writes
                for edge in block.successors:
                    changed |= edge.block <= number and bool(mask & ~defined[edge.block])
                    defined[edge.block] |= mask
        for number in own:
            mask = defined[number]
            for index in range(flow.blocks[number].start, flow.blocks[number].end):
                mask |= flow.writes[index]
                self.after[index] &= mask
