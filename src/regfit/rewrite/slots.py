"""Give the values that are evicted their places in shared memory. Lifetimes that never meet share one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from regfit.ptx.liveness import liveness
from regfit.ptx.values import Values
from regfit.ptx.webs import Partition
from regfit.rewrite.eviction import Plan, Transfer


@dataclass(eq=False)
class Stay:
    """The stores and reloads that must agree on one slot."""

    words: int
    transfers: list[tuple[int, int]] = field(default_factory=list)
    """Each one's block, and its place in that block's plan."""
    span: int = 0
    """A bit for each moment at which the slot is taken."""
    cost: int = 0


def prune(values: Values, plan: Plan) -> Plan:
    """Drop the stores that repeat an earlier one, or that no reload reads."""
    plan = _without_repeated_stores(values, plan)
    live = liveness(values.flow, plan)
    pruned: Plan = [[] for _ in plan]
    for block in values.flow.order:
        wanted = set(live.leaving[block])
        for transfer in reversed(plan[block]):
            if not transfer.is_store or transfer.register in wanted:
                pruned[block].append(transfer)
            wanted.difference_update(transfer.writes)
            wanted.update(transfer.reads)
        pruned[block].reverse()
    return pruned


def _without_repeated_stores(values: Values, plan: Plan) -> Plan:
    """A value that never changes is stored once, where it is made, if that is the cheaper place."""
    flow = values.flow
    stores: dict[int, list[int]] = defaultdict(list)
    for block in flow.order:
        for transfer in plan[block]:
            if transfer.is_store and transfer.register in values.definition:
                stores[transfer.register].append(block)
    early: Plan = [[] for _ in plan]
    once = set()
    for register, blocks in stores.items():
        position = values.definition[register]
        home = values.block_at[position]
        if len(set(blocks)) + (blocks[0] != home) > 1 and flow.frequency(home) < sum(
            map(flow.frequency, blocks)
        ):
            once.add(register)
            early[home].append(Transfer(position - values.start[home] + 1, register, is_store=True))
    return [
        sorted([*first, *(t for t in rest if not (t.is_store and t.register in once))], key=lambda t: t.index)
        for first, rest in zip(early, plan, strict=True)
    ]


def find_stays(values: Values, plan: Plan) -> list[Stay]:
    flow = values.flow
    live = liveness(flow, plan)
    webs = Partition()
    entering = {b: {r: webs.add() for r in sorted(live.entering[b])} for b in flow.order}
    pieces: list[tuple[int, int, int, int]] = []
    members: list[tuple[int, int, int]] = []
    moment = 0
    for block in flow.order:
        current = {register: (member, moment) for register, member in entering[block].items()}
        for place, transfer in enumerate(plan[block]):
            moment += 1
            if transfer.is_store:
                current[transfer.register] = (webs.add(), moment)
            member, since = current[transfer.register]
            pieces.append((member, transfer.register, since, moment))
            members.append((member, block, place))
        moment += 1
        for register in live.leaving[block]:
            pieces.append((current[register][0], register, current[register][1], moment))
        for successor in flow.successors[block]:
            for register, member in entering[successor].items():
                webs.join(member, current[register][0])
        moment += 1
    stays: dict[int, Stay] = {}
    for member, block, place in members:
        stay = stays.setdefault(webs.find(member), Stay(values.words[plan[block][place].register]))
        stay.transfers.append((block, place))
        stay.cost += flow.frequency(block)
    for member, _, first, last in pieces:
        stays[webs.find(member)].span |= (2 << last) - (1 << first)
    return list(stays.values())


class Slots:
    """One pool of slots for each width, so that the threads of a warp always touch adjacent words."""

    def __init__(self, stays: Iterable[Stay], most_words: int) -> None:
        self.pools: dict[int, list[int]] = {2: [], 1: []}
        self.index: dict[Stay, int] = {}
        self.left_out: list[Stay] = []
        for stay in stays:
            pool = self.pools[stay.words]
            index = next((i for i, taken in enumerate(pool) if not taken & stay.span), len(pool))
            if index == len(pool):
                if self.words + stay.words > most_words:
                    self.left_out.append(stay)
                    continue
                pool.append(0)
            pool[index] |= stay.span
            self.index[stay] = index

    @property
    def words(self) -> int:
        return sum(width * len(pool) for width, pool in self.pools.items())

    def first_word(self, stay: Stay) -> int:
        """The wide slots come first, which keeps them aligned."""
        return self.index[stay] * stay.words + (2 * len(self.pools[2]) if stay.words == 1 else 0)


def assign_slots(stays: list[Stay], most_words: int) -> Slots:
    slots = Slots(sorted(stays, key=lambda stay: stay.span & -stay.span), most_words)
    if not slots.left_out:
        return slots
    # What is left out stays in its register for ptxas to spill, so let that be what is long and seldom used.
    busiest = sorted(stays, key=lambda stay: -stay.cost / stay.span.bit_count())
    return Slots(busiest, most_words)
