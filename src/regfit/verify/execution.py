"""Run one block of one kernel on symbolic values, and note all that it does."""

from collections.abc import Hashable
from typing import NamedTuple

from regfit.verify.arithmetic import calculate
from regfit.verify.effects import Effect
from regfit.verify.instructions import Access, Instruction
from regfit.verify.labels import ends_block
from regfit.verify.memory import Place, StoreName, Stores
from regfit.verify.names import GLOBAL_MEMORY, SHARED_MEMORY
from regfit.verify.reciprocals import offer_reciprocal
from regfit.verify.rounding import Offer, Rounding
from regfit.verify.terms import UNSET, Terms

_FARTHEST_LOOK_BACK = 32
"""In blocks whose stores all miss a load. The limit keeps the time linear."""
_MEMORIES = {"global": GLOBAL_MEMORY, "shared": SHARED_MEMORY}

State = dict[int, int]
"""The value in each cell."""
Spot = tuple[int, int]
"""An address, as a symbolic base and an offset."""


class Step(NamedTuple):
    instruction: Instruction
    values: tuple[int, ...]
    """Of the sources."""
    condition: int | None
    position: int
    """How many ordered instructions precede it in the block."""


class Store(NamedTuple):
    step: Step
    after: tuple[int, int]
    """The ordered instructions and the stores that it must follow."""


class ReadOnly(NamedTuple):
    """An `ld.global.nc` of the original."""

    instruction: Instruction
    value: int
    as_plain: tuple[Hashable, tuple[int, ...]]
    """The term of a plain load in its place."""


class Run:
    def __init__(
        self,
        terms: Terms,
        rounding: Rounding,
        block: int,
        state: State,
        bits: dict[StoreName, int],
        writers: dict[int, "Run"],
        makers: dict[int, Step],
        is_rewritten: bool,
    ) -> None:
        """`writers` has the run of this kernel that left each state of memory, and `makers` its first
        instruction to give each value.

        The original's block must run before the rewritten one.
        """
        self.terms = terms
        self._rounding = rounding
        self.makers = makers
        self.block = block
        self.state = state
        self.steps: list[Step] = []
        self.ordered: list[Step] = []
        self.stores: dict[StoreName, Store] = {}
        self.loads: list[tuple[Step, int]] = []
        """Each with the value that stands for what it reads."""
        self.fetched: set[Spot] = set()
        """What the block is sure to load from global memory."""
        self.hints: list[tuple[Step, Spot]] = []
        self.read_only: list[ReadOnly] = []
        self.offers_taken: list[tuple[Instruction, Offer]] = []
        self._written = Stores(bits)
        self._writers = writers
        self._memory_before = {space: state.get(cell, UNSET) for space, cell in _MEMORIES.items()}
        self._is_rewritten = is_rewritten
        self._fences = 0
        self._clobbers = 0

    def execute(self, instructions: list[Instruction]) -> None:
        terms, state = self.terms, self.state
        for instruction in instructions:
            values = [
                state.get(s, UNSET) if isinstance(s, int) else terms.leaf(*s) for s in instruction.sources
            ]
            condition = None if instruction.guard is None else state.get(instruction.guard, UNSET)
            if condition is not None and instruction.negated:
                condition = terms.apply("not", (condition,))
            step = Step(instruction, tuple(values), condition, len(self.ordered))
            self.steps.append(step)
            results = self._results(step)
            for result in results:
                self.makers.setdefault(result, step)
            if condition is not None:
                before = [state.get(cell, UNSET) for cell in instruction.targets]
                results = [terms.choice(condition, *pair) for pair in zip(results, before, strict=True)]
            state.update(zip(instruction.targets, results, strict=True))
        for space, cell in _MEMORIES.items():
            if self._upsets(space) or self._written.reaching(space):
                state[cell] = terms.apply(("memory after", self.block))
                self._writers[state[cell]] = self

    def _results(self, step: Step) -> list[int]:
        instruction, terms = step.instruction, self.terms
        count = len(instruction.targets)
        if instruction.arithmetic:
            return [calculate(terms, instruction.arithmetic, step.values)]
        if instruction.effect is Effect.PURE:
            outcome = self._compute(step)
        elif instruction.effect is Effect.SLOT:
            # The further targets of a store are the slots of other sizes that it overwrites.
            return [step.values[1], *[UNSET] * (count - 1)]
        elif instruction.effect is Effect.MARKER:
            return []
        elif instruction.access:
            outcome = self._access(step, instruction.access)
        else:
            outcome = self._order(step)
        return [outcome] if count == 1 else [terms.apply(index, (outcome,)) for index in range(count)]

    def _compute(self, step: Step) -> int:
        if not self._is_rewritten:
            value = self._rounding.in_original(step.instruction, step.values)
            offer_reciprocal(self.terms, step.instruction.shape, step.values, value)
            return value
        value, offer = self._rounding.in_rewrite(step.instruction, step.values)
        self.offers_taken += [(step.instruction, offer)] if offer else []
        return value

    def _order(self, step: Step) -> int:
        self.ordered.append(step)
        self._fences += not ends_block(step.instruction.statement)
        self._clobbers += step.instruction.effect is Effect.CLOBBER
        return self.terms.apply(("ordered", self.block, step.position))

    def _access(self, step: Step, access: Access) -> int:
        base, offset = self.terms.split(access.width, step.values[0])
        offset = (offset + access.offset) % (1 << access.width)
        place = Place(access.space, base, access.width, offset, access.size)
        effect = step.instruction.effect
        if effect is Effect.HINT:
            self.hints.append((step, (base, offset)))
            return UNSET
        if effect is Effect.STORE:
            after = self._fences, self._written.overlapping(place)
            self.stores[self._written.add(place)] = Store(step, after)
            return UNSET
        outcome = self._loaded(step, place)
        self.loads.append((step, outcome))
        if place.space == "global" and step.condition is None:
            self.fetched.add((base, offset))
        return outcome

    def _loaded(self, step: Step, place: Place) -> int:
        """A load's value is named after its place, and after the state of memory that it reads."""
        terms, effect = self.terms, step.instruction.effect
        operands = (place.base, *step.values[1:])

        def name(*version: Hashable) -> Hashable:
            return step.instruction.shape, place, version

        if effect is Effect.CONSTANT_LOAD:
            return terms.apply(name(), operands)
        if place.space == "shared":
            return terms.apply(name(*self._last_change(place)), operands)
        plain = name(self.block, self._fences, self._written.overlapping(place))
        if place.space != "global":
            return terms.apply(plain, operands)
        read_only = name("read-only", *self._last_change(place))
        if effect is Effect.LOAD:
            # The rewrite may read plainly what the original reads with `.nc`, but not the other way round.
            promised = terms.find(read_only, operands) if self._is_rewritten else None
            return terms.find(plain, operands) or promised or terms.apply(plain, operands)
        value = terms.apply(read_only, operands)
        if not self._is_rewritten:
            self.read_only.append(ReadOnly(step.instruction, value, (plain, operands)))
        return value

    def _last_change(self, place: Place) -> tuple[int, ...]:
        """The latest writes that may have reached a place, in this block or before it."""
        run = self
        for _ in range(_FARTHEST_LOOK_BACK):
            if (stores := run._written.overlapping(place)) or run._upsets(place.space):
                return run.block, run._upsets(place.space), stores
            memory = run._memory_before[place.space]
            if memory not in self._writers:
                break
            run = self._writers[memory]
        return (memory,)

    def _upsets(self, space: str) -> int:
        """The ordered instructions so far after which a read-only or a shared load may see something new."""
        return self._clobbers if space == "global" else self._fences
