"""Run one block of one kernel on symbolic values, and note all that it does."""

from typing import NamedTuple

from regfit.verify.arithmetic import calculate
from regfit.verify.effects import Effect
from regfit.verify.instructions import Access, Instruction
from regfit.verify.labels import ends_block
from regfit.verify.memory import Place, StoreName, Stores
from regfit.verify.names import GLOBAL_MEMORY, SHARED_MEMORY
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


class Run:
    def __init__(
        self,
        terms: Terms,
        block: int,
        state: State,
        bits: dict[StoreName, int],
        writers: dict[int, "Run"],
        is_rewritten: bool,
    ) -> None:
        """`writers` has the run of this kernel that left each state of memory.

        The original's block must run before the rewritten one.
        """
        self.terms = terms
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
        self.rounded: list[tuple[Step, int]] = []
        """The products that only the rewrite rounds, each with its value."""
        self.visible_stores: dict[int, int] = {}
        """For the position of each `ldmatrix`, the stores that it may read."""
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
            outcome = self._as_in_the_original(step) or terms.apply(instruction.shape, step.values)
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

    def _as_in_the_original(self, step: Step) -> int | None:
        """The rewrite may round a product that ptxas was free to round, but never the other way round."""
        shape = step.instruction.shape
        if not self._is_rewritten or not shape.startswith("mul.rn.") or self.terms.find(shape, step.values):
            return None
        if product := self.terms.find(shape.replace(".rn", "", 1), step.values):
            self.rounded.append((step, product))
        return product

    def _order(self, step: Step) -> int:
        effect = step.instruction.effect
        self.ordered.append(step)
        if effect is Effect.WARP_LOAD:
            self.visible_stores[step.position] = self._written.reaching("shared")
        elif effect is not Effect.WARP and not ends_block(step.instruction.statement):
            self._fences += 1
        self._clobbers += effect is Effect.CLOBBER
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
        version: tuple[int, ...] = ()
        if effect is Effect.READ_ONLY_LOAD or (effect is Effect.LOAD and place.space == "shared"):
            version = self._last_change(place)
        elif effect is Effect.LOAD:
            version = self.block, self._fences, self._written.overlapping(place)
        outcome = self.terms.apply((step.instruction.shape, place, version), (base, *step.values[1:]))
        self.loads.append((step, outcome))
        if place.space == "global" and step.condition is None:
            self.fetched.add((base, offset))
        return outcome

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
