"""Move computations down to the block that needs them, where that frees registers on the way."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import ClassVar

from regfit.ptx.code import Code, Op, insertion_point
from regfit.ptx.values import Values, values_of
from regfit.rewrite.base import CodePass
from regfit.rewrite.fusion import fusable_spans
from regfit.rewrite.motion import Motion

MOST_ROUNDS = 3
DEEPEST_TREE = 12


@dataclass(frozen=True)
class Sink(CodePass):
    """Nothing moves into a loop, and only what is live where the pressure exceeds the target moves at all."""

    name: ClassVar[str] = "sink"
    target: int

    def apply(self, code: Code) -> Code:
        for _ in range(MOST_ROUNDS):
            sunk = _Round(values_of(code), self.target).blocks()
            if sunk is None:
                break
            code = code.with_blocks(sunk)
        return code


class _Round:
    def __init__(self, values: Values, target: int) -> None:
        self.values = values
        self.motion = Motion(values)
        self.fusable = fusable_spans(values)
        self.crowded = list(accumulate((level > target for level in values.pressure), initial=0))
        self.moved: dict[int, int] = {}
        """From an instruction's position to that of the instruction that it now precedes."""
        self.prolonged: dict[int, set[int]] = defaultdict(set)
        self.destinations: dict[int, Counter[int]] = {}

    def blocks(self) -> list[list[Op]] | None:
        values = self.values
        for register, position in reversed(values.definition.items()):
            if position not in self.moved and values.words[register] and self.motion.is_repeatable(register):
                self._try(register, position)
        if not self.moved:
            return None
        arrivals = defaultdict(list)
        for position, place in sorted(self.moved.items()):
            arrivals[place].append(values.ops[position])
        blocks = [list(ops) for ops in values.blocks]
        for block in values.flow.order:
            blocks[block] = []
            for position in range(values.start[block], values.end(block)):
                blocks[block] += arrivals[position]
                if position not in self.moved:
                    blocks[block].append(values.ops[position])
        return blocks

    def _try(self, register: int, position: int) -> None:
        place = self._latest_place(register, position)
        if place is None or self.crowded[place] == self.crowded[position]:
            return
        cost, tree = self._tree(register, place, DEEPEST_TREE)
        if cost < self.values.words[register]:
            for member in tree:
                self.moved[self.values.definition[member]] = place
                self.prolonged[self.values.block_at[place]].update(self.values.definer(member).reads)

    def _latest_place(self, register: int, position: int) -> int | None:
        values, flow = self.values, self.values.flow
        uses = [self.moved.get(use, use) for use in values.uses.get(register, ())]
        if not uses or register in self.fusable:
            return None
        home = values.block_at[position]
        block = reduce(flow.common_dominator, (values.block_at[use] for use in uses))
        while block != home and (flow.loop_entered(home, block) or not values.blocks[block]):
            block = flow.dominator[block]
        if block == home:
            return None
        last = values.start[block] + min(insertion_point(values.blocks[block]), len(values.blocks[block]) - 1)
        return min([last, *(use for use in uses if values.block_at[use] == block)])

    def _sharers(self, operand: int, block: int) -> int:
        """How many values that are made from the operand could move to the block, and share its cost."""
        if operand not in self.destinations:
            made = (r for use in self.values.uses[operand] for r in self.values.ops[use].writes)
            places = (
                self._latest_place(r, self.values.definition[r]) for r in made if self.motion.is_repeatable(r)
            )
            self.destinations[operand] = Counter(self.values.block_at[p] for p in places if p is not None)
        return max(self.destinations[operand][block], 1)

    def _tree(self, register: int, place: int, depth: int) -> tuple[float, list[int]]:
        """The words that stay live if this value is made at the new place, and what must move with it."""
        values = self.values
        if not depth or not self.motion.is_repeatable(register) or not self.motion.reaches(register, place):
            return float("inf"), []
        block = values.block_at[place]
        cost, tree = 0.0, [register]
        for operand in values.definer(register).reads:
            is_private = len(values.uses[operand]) == 1 and values.definition[operand] not in self.moved
            is_live = operand in values.live.entering[block] or operand in self.prolonged[block]
            staying = 0 if is_live else values.words[operand] / self._sharers(operand, block)
            staying = float("inf") if operand in self.fusable else staying
            moving, subtree = (
                self._tree(operand, place, depth - 1) if is_private and staying else (staying, [])
            )
            cost += min(staying, moving)
            tree += subtree if moving < staying else []
        return cost, tree
