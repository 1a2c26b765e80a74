"""Keep read-only loads on their side of stores and waits.

`ld.global.nc` promises that the memory never changes, so ptxas moves such a load past stores, barriers and
`griddepcontrol.wait` as its cap suggests. Programs break that promise and work, because their own build left
the load in place. So in a variant, each load and each such event stand as in the PTX or as in the original's
machine code. ptxas also merges loads of the same or adjacent words, and deletes a store that only such a
load would see, which moves the load unseen.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from regfit.binary import Instruction
from regfit.binary.flow import Flow as MachineFlow
from regfit.ptx.code import Code
from regfit.ptx.flow import Flow
from regfit.ptx.opcodes import Effect
from regfit.ptx.syntax import Function, Statement
from regfit.rewrite.coherent import read_only_loads
from regfit.search.tracing import Trace

_STORES = frozenset({"ST", "STG", "SUST", "UBLKCP", "UBLKRED", "UTMASTG", "UTMAREDG", "RED", "REDG", "SURED"})
_WAITS = frozenset(
    {"ACQBULK", "BAR", "MEMBAR", "FENCE", "SYNCS", "UCGABAR_WAIT", "ATOM", "ATOMG", "ATOMS", "SUATOM"}
    | {"CALL", "CAL", "JCAL"}
)
_TEXTURE_READS = ("tex.", "tld4.")
_TEXTURE_UNIT = ("TEX", "TLD")


class _Place(NamedTuple):
    routine: int
    rank: int
    position: int
    block: int


class _Sides(NamedTuple):
    """Where one statement may run, seen from another. In a loop that they share, on both sides."""

    before: bool
    after: bool


class _Order:
    """Which places of some routines may run before which."""

    def __init__(self, flows: Sequence[Flow]) -> None:
        self._flows = flows
        self.places: dict[int, list[_Place]] = defaultdict(list)
        """By the offset of a statement in the input. Unrolling gives it several."""
        self.events: dict[int, bool] = {}
        """In machine code, the statements that store or wait, and whether each is a wait."""

    @property
    def stores(self) -> Iterator[int]:
        return (event for event, is_wait in self.events.items() if not is_wait)

    def add(self, statement: int, routine: int, block: int, index: int) -> None:
        self.places[statement].append(_Place(routine, self._flows[routine].rank[block], index, block))

    def depth(self, place: _Place) -> int:
        return self._flows[place.routine].depth(place.block)

    def share_a_loop(self, a: _Place, b: _Place) -> bool:
        return self._reaches(a, b) and self._reaches(b, a) and bool(self.depth(a))

    def precedes(self, a: _Place, b: _Place) -> bool:
        """Within one trip of the loops that they share."""
        return a < b and self._reaches(a, b)

    def relation(self, first: int, second: int) -> list[tuple[bool, bool, bool]]:
        pairs = product(self.places.get(first, ()), self.places.get(second, ()))
        return [(self.precedes(a, b), self.precedes(b, a), self.share_a_loop(a, b)) for a, b in pairs]

    def sides(self, first: int, second: int) -> _Sides:
        pairs = self.relation(first, second)
        return _Sides(
            any(early or loop for early, _, loop in pairs), any(late or loop for _, late, loop in pairs)
        )

    def _reaches(self, a: _Place, b: _Place) -> bool:
        return a.routine == b.routine and bool(self._flows[a.routine].reachable[a.block] >> b.block & 1)


def movable_loads(functions: Sequence[Function]) -> set[int]:
    """The offsets of the loads that ptxas is free to move."""
    textures = (s for f in functions for s in f.instructions() if s.name.startswith(_TEXTURE_READS))
    return {s.offset for s in (*textures, *(load for f in functions for load in read_only_loads(f)))}


class LoadOrder:
    def __init__(self, code: Code, functions: Sequence[Function], original: Callable[[], Trace]) -> None:
        self._code = code
        self._original = original
        self._statements = {s.offset: s for function in functions for s in function.instructions()}

    def crossings(
        self, variant: Trace, loads: set[int], is_specialised: bool = False
    ) -> Iterator[tuple[Statement, Statement]]:
        """Each of the loads that has or may have moved past a store or a wait, with that."""
        order = self._machine_order(variant, loads)
        textures = {load for load in loads if self._statements[load].name.startswith(_TEXTURE_READS)}
        for load, store in self._behind_missing_stores(order, loads - textures):
            yield self._statements[load], self._statements[store]
        for event, is_wait in order.events.items():
            # Known values let ptxas merge both the loads and the stores of several trips, and what is left
            # of them takes turns as before.
            hides_trips = is_specialised and not is_wait
            # A texture is not coherent with the kernel's own stores in any order.
            for alike in (loads - textures, textures) if is_wait else (loads - textures,):
                crossing = [
                    *self._moved(order, alike, event, hides_trips),
                    *self._merged(order, alike, event),
                ]
                yield from ((self._statements[load], self._statements[event]) for load in sorted(crossing))

    def _moved(self, order: _Order, loads: set[int], event: int, hides_trips: bool) -> Iterator[int]:
        for load in order.places.keys() & loads:
            if self._is_as_written(order, load, event):
                if hides_trips and all(self._order_of_ptx.sides(load, event)):
                    yield load
            elif order.relation(load, event) != self._order_of_original.relation(load, event):
                yield load

    def _merged(self, order: _Order, loads: set[int], event: int) -> Iterator[int]:
        """A load without an instruction is dead or shares another's, perhaps on the event's far side."""
        if not (missing := loads - order.places.keys()):
            return
        others = [order.sides(load, event) for load in order.places.keys() & loads]
        has_earlier, has_later = any(s.before for s in others), any(s.after for s in others)
        for load in missing:
            sides = self._order_of_original.sides(load, event)
            if (sides.after and has_earlier) or (sides.before and has_later):
                yield load

    def _behind_missing_stores(self, order: _Order, loads: set[int]) -> Iterator[tuple[int, int]]:
        """A store without an instruction is dead, or a later one overwrites it, perhaps beyond the load."""
        original = self._order_of_original
        missing = [store for store in original.stores if store not in order.events]
        for load in sorted(order.places.keys() & loads) if missing else ():
            if any(original.sides(load, store).before for store in order.stores):
                yield from ((load, store) for store in missing if original.sides(load, store).after)

    def _is_as_written(self, order: _Order, load: int, event: int) -> bool:
        written = self._order_of_ptx
        loads, events = order.places[load], order.places[event]
        if load not in written.places or event not in written.places:  # in a callee
            return not any(any(relation) for relation in order.relation(load, event))
        ptx_load, ptx_event = written.places[load][0], written.places[event][0]
        firsts, seconds = (loads, events) if ptx_load < ptx_event else (events, loads)
        if not written.share_a_loop(ptx_load, ptx_event):
            if not written.precedes(*sorted((ptx_load, ptx_event))):
                return True
            return not any(order.precedes(b, a) or order.share_a_loop(a, b) for a in firsts for b in seconds)
        # Unrolled or not, they must take turns, and neither may leave the loop alone.
        if len(loads) != len(events) or not self._runs_every_trip(event, ptx_event.block, ptx_load.block):
            return False
        if len(events) == 1 and order.depth(events[0]) < written.depth(ptx_event):
            return False  # the copies of several trips may have been merged
        turns = [place for pair in zip(firsts, seconds, strict=True) for place in pair]
        depths = {order.depth(a) - order.depth(b) for a, b in zip(loads, events, strict=True)}
        return turns == sorted(turns) and depths == {written.depth(ptx_load) - written.depth(ptx_event)}

    def _runs_every_trip(self, event: int, block: int, other: int) -> bool:
        """Of the loop that its block shares with the other. If not, a copy of it could be any trip's."""
        flow = self._code.flow
        loop = flow.loop[block]
        while loop and other not in loop.blocks:
            loop = loop.parent
        assert loop
        latches = loop.blocks.intersection(flow.predecessors[loop.header])
        return not self._statements[event].guard and all(flow.dominates(block, latch) for latch in latches)

    @cached_property
    def _order_of_ptx(self) -> _Order:
        order = _Order([self._code.flow])
        for block in self._code.flow.order:
            for index, op in enumerate(self._code.blocks[block]):
                if op.effect is not Effect.PURE:
                    order.add(op.location.offset, 0, block, index)
        return order

    @cached_property
    def _order_of_original(self) -> _Order:
        loads = {at for at, s in self._statements.items() if s.name.startswith(("ld.", *_TEXTURE_READS))}
        return self._machine_order(self._original(), loads)

    def _machine_order(self, trace: Trace, loads: set[int]) -> _Order:
        flows = [_graph(section) for section in trace]
        order = _Order(flows)
        for routine, (section, flow) in enumerate(zip(trace, flows, strict=True)):
            for block in flow.order[1:]:
                for index in range(section.blocks[block - 1].start, section.blocks[block - 1].end):
                    instruction = section.instructions[index]
                    if (at := instruction.ptx_line) is None or at not in self._statements:
                        continue
                    is_wait = _is_wait(instruction, self._statements[at])
                    if is_wait or instruction.mnemonic in _STORES:
                        order.events[at] = is_wait
                    elif at not in loads or not instruction.opcode.startswith(("LDG", *_TEXTURE_UNIT)):
                        continue
                    order.add(at, routine, block, index)
        return order


def _graph(section: MachineFlow) -> Flow:
    """Each block's number is one higher, since a new first block leads to all of the section's routines."""
    entries = [number + 1 for number in section.entries.values()]
    return Flow([entries, *([edge.block + 1 for edge in block.successors] for block in section.blocks)])


def _is_wait(instruction: Instruction, statement: Statement) -> bool:
    """A call of ptxas's own, for a division say, is none. A volatile load may poll a flag."""
    if instruction.mnemonic in ("CALL", "CAL", "JCAL"):
        return statement.name.startswith("call")
    is_poll = not {"volatile", "acquire", "relaxed"}.isdisjoint(statement.name.split("."))
    is_load = instruction.mnemonic in ("LD", "LDG", "LDS") and not instruction.spill
    return instruction.mnemonic in _WAITS or (is_poll and is_load and statement.name.startswith("ld."))
