"""Keep the bits that ptxas's own build of a kernel gives.

PTX leaves ptxas two freedoms that change results: it may fuse instructions that carry no rounding modifier,
and it works out an approximate instruction more precisely where it knows an operand. What it did with the
original is read from the machine code, and written into the PTX by `pin`. The reading is confirmed by
building the pinned kernel. Whatever cannot be pinned stays free, and is compared in each variant.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import cached_property

from regfit.binary.arithmetic import Operation, float_operations
from regfit.ptx.code import Code, Op
from regfit.ptx.constants import may_be_constant, value_numbers
from regfit.ptx.opcodes import is_approximate, may_fuse
from regfit.ptx.syntax import Function, Kind
from regfit.ptx.values import values_of
from regfit.rewrite.folding import Folding
from regfit.rewrite.pin import ROUNDED, Choices, Pin, product_in
from regfit.search.tracing import Trace

MOST_ROUNDS = 4

Arithmetic = dict[int, list[Operation]]
"""By the offset of a statement. Statements that compute the same value go by the first one's."""
Forms = Counter[Operation]
"""The instructions of one statement, by what they do."""


class Rounding:
    def __init__(self, code: Code, callees: Sequence[Function], original: Callable[[], Trace]) -> None:
        self._values = values_of(code)
        self._original = original
        own = [op for op in self._values.ops if may_fuse(op.opcode) or is_approximate(op.opcode)]
        others = [s for f in callees for s in f.body if s.kind is Kind.INSTRUCTION]
        others = [s for s in others if may_fuse(s.name) or is_approximate(s.name)]
        opcodes = {*(op.opcode for op in own), *(s.name for s in others)}
        can_fuse = any(o.startswith(("mul", "div")) for o in opcodes) and any(map(may_fuse, opcodes))
        self._constant = may_be_constant(self._values) if own else set()
        self._fusable = {op.location.offset: op for op in own if can_fuse and may_fuse(op.opcode)}
        self._approximate = {op.location.offset: op for op in own if is_approximate(op.opcode)}
        folded = {at for at, op in self._approximate.items() if self._may_fold(op)}
        self._unpinnable = folded | {s.offset for s in others if can_fuse or is_approximate(s.name)}
        self.watched = self._unpinnable | self._fusable.keys()
        """The statements in which ptxas has a choice that changes the result."""
        self.lines = {op.location.offset: op.location.line for op in own} | {s.offset: s.line for s in others}

    def choices(self, build: Callable[[Pin], Trace | None]) -> Choices:
        """`build` gives the machine code of the pinned kernel, or None if that is the original's."""
        if not self._fusable:
            return {}
        read = dict(self._read())
        free = self._with_products(self._fusable.keys() - read.keys())
        for _ in range(MOST_ROUNDS):
            choices = {at: choice for at, choice in read.items() if self._leader(at) not in free}
            pinned = build(Pin(choices)) if choices else None
            differing = set(self.differences(pinned, self.watched)) if pinned else set()
            if not differing:
                return choices
            # ptxas may know that two products are equal, and have read the other one.
            operations = (
                o for statement in differing & free for o in self._arithmetic_of_original[statement]
            )
            twins = set[int]().union(*(operation.factors | operation.addends for operation in operations))
            free |= self._with_products(differing | twins | self._readers(differing & free))
        return {}

    def differences(self, variant: Trace, statements: Collection[int]) -> Iterator[int]:
        """Those of the statements whose machine code does other arithmetic than the original's."""
        forms = self._forms(self._arithmetic(variant), statements)
        return (leader for leader, old, new in forms if not self._is_same(leader, old, new))

    def differences_of_bodies(
        self, general_body: Trace, second_body: Trace, statements: Collection[int]
    ) -> Iterator[int]:
        """The same for a kernel with a second body, whose loops and branches ptxas may have settled.

        `expect` has hidden the operands that ptxas might learn, so nothing that is missing there was folded.
        If the original folded any, the general body has more approximate instructions than it.
        """
        general, second = self._arithmetic(general_body), self._arithmetic(second_body)
        for leader, old, new in self._forms(general, statements):
            if leader not in self._approximate and not self._is_same(leader, old, new):
                yield leader
        for leader, old, new in self._forms(general, self.exposed):
            # One that cannot fold has no instruction only if it shares another's, which is compared too.
            is_merged = leader in self._hidden and not _special(new)
            if _special(old) != _special(new) and not is_merged:
                yield leader
        # An instruction that ptxas has made for both bodies may have the second's line.
        hidden = [*self._forms(second, self._hidden)]
        computed = {self._approximate[leader].operands[-1] for leader, old, _ in hidden if _special(old)}
        for leader, _, new in hidden:
            if _special(new) and self._approximate[leader].operands[-1] not in computed:
                yield leader
        for leader, old, new in self._forms(second, statements):
            if leader in self._fusable:
                # If only some copies are fused, another unrolling fuses other trips of the loop.
                is_mixed = len(old) > 1 and any(form.kind == "fma" for form in old)
                is_same = not new or (new.keys() <= old.keys() and not is_mixed)
            else:
                is_same = leader in self._approximate or old == new
            if not is_same:
                yield leader

    @cached_property
    def exposed(self) -> set[int]:
        """The kernel's approximate instructions whose operands ptxas might learn, expected values aside."""
        return self._hidden | (self._approximate.keys() & self.watched)

    @cached_property
    def _hidden(self) -> set[int]:
        folding = Folding(self._values)
        return {at for at, op in self._approximate.items() if folding.exposed(op)}

    def _forms(self, theirs: Arithmetic, statements: Collection[int]) -> Iterator[tuple[int, Forms, Forms]]:
        """For each statement, the original's and the variant's."""
        ours, leaders = self._arithmetic_of_original, set(map(self._leader, statements))
        # An approximate quotient ends in a product, so a sum of two may fuse either.
        products = leaders | set(map(self._leader, self._approximate))
        for leader in sorted(leaders):
            known = products if leader in self._fusable else leaders
            old, new = (Counter(self._form(leader, o, known) for o in s[leader]) for s in (ours, theirs))
            yield leader, old, new

    def _form(self, leader: int, operation: Operation, known: set[int]) -> Operation:
        """A lone sum or product has taken nothing in, unless its very operand is a product that it bypasses.

        What reaches it round a loop or over several paths is hard to follow in machine code, and is left out.
        """
        if operation.kind in ("add", "mul") and leader in self._operand_products:
            known = known & self._operand_products[leader]
        return operation._replace(
            line=0, factors=operation.factors & known, addends=operation.addends & known
        )

    @cached_property
    def _operand_products(self) -> dict[int, set[int]]:
        found: dict[int, set[int]] = {}
        for position, op in enumerate(self._values.ops):
            if op.location.offset in self._fusable:
                found.setdefault(self._leader(op.location.offset), set()).update(
                    self._products(position).values()
                )
        return found

    def _is_same(self, leader: int, old: Forms, new: Forms) -> bool:
        """Unrolling changes the number of copies. That is harmless unless only some fold away or fuse."""
        if any(form.kind == "fma" and self._beside_a_join.get(leader) in form.addends for form in old):
            return False  # it adds the products of two trips, and the lines do not tell which is fused
        is_mixed = leader in self._fusable and {"add", "fma"} <= {form.kind for form in old}
        return old == new if is_mixed or leader in self._foldable else old.keys() == new.keys()

    @cached_property
    def _beside_a_join(self) -> dict[int, int | None]:
        """For a sum with one operand that comes round a loop or over several paths, what makes the other."""
        found = {}
        for leader, position in self._additions():
            makers = [self._maker(operand, position) for operand in self._values.ops[position].reads]
            if None in makers:
                found[leader] = next(filter(None, makers), None)
        return found

    def _maker(self, register: int, position: int) -> int | None:
        """The statement that it comes from, through `mov` and `neg`."""
        while (earlier := self._values.reaching_definition(register, position)) is not None:
            op = self._values.ops[earlier]
            if op.name not in ("mov", "neg") or len(op.reads) != 1:
                return self._leader(op.location.offset)
            register, position = op.reads[0], earlier
        return None

    def _read(self) -> Iterator[tuple[int, int]]:
        for position, op in enumerate(self._values.ops):
            leader = self._leader(op.location.offset)
            if op.location.offset not in self._fusable or "f32x2" in op.opcode:
                continue
            operations = self._arithmetic_of_original[leader]
            if op.name == "mul":
                yield op.location.offset, ROUNDED
                continue
            choices = {self._choice(position, operation) for operation in operations} or {ROUNDED}
            choice = choices.pop()
            if choice is not None and not choices and (choice == ROUNDED or leader not in self._foldable):
                yield op.location.offset, choice

    def _choice(self, position: int, operation: Operation) -> int | None:
        if operation.kind != "fma":
            return ROUNDED
        products = self._products(position)
        if len(products) == 2:
            # The product that is not fused is the one that the instruction adds.
            products = {n: p for n, p in products.items() if operation.addends == {products[3 - n]}}
        return min(products, default=None)

    def _products(self, position: int) -> dict[int, int]:
        found = {number: product_in(self._values, position, number) for number in (1, 2)}
        return {n: self._leader(self._values.ops[p.position].location.offset) for n, p in found.items() if p}

    def _with_products(self, statements: Collection[int]) -> set[int]:
        leaders = set(map(self._leader, statements))
        return leaders.union(*(products for addition, products in self._sums if addition in leaders))

    def _readers(self, products: set[int]) -> set[int]:
        """Whether ptxas fuses a product can depend on its other readers, and on its neighbours."""
        near = self._with_products(products)
        return {addition for addition, read in self._sums if not near.isdisjoint(read)}

    @cached_property
    def _sums(self) -> list[tuple[int, Collection[int]]]:
        return [(leader, self._products(position).values()) for leader, position in self._additions()]

    def _additions(self) -> Iterator[tuple[int, int]]:
        """The leader and the position of each sum that may fuse."""
        for position, op in enumerate(self._values.ops):
            if op.location.offset in self._fusable and op.name != "mul":
                yield self._leader(op.location.offset), position

    def _may_fold(self, op: Op) -> bool:
        """Whether ptxas might learn an operand. For a quotient, only the divisor matters."""
        return not isinstance(operand := op.operands[-1], int) or operand in self._constant

    @cached_property
    def _foldable(self) -> set[int]:
        """Statements of which ptxas may work out some copies, and leave no instruction for those."""
        constant = (at for at, op in self._fusable.items() if self._constant.issuperset(op.writes))
        return set(map(self._leader, (*constant, *self._unpinnable)))

    @cached_property
    def _leaders(self) -> dict[int, int]:
        """ptxas makes one instruction for statements that compute the same, and names either."""
        first: dict[Hashable, int] = {}
        numbers = value_numbers(self._values)
        compared = self.watched | self._approximate.keys()
        ops = (op for op in self._values.ops if op.location.offset in compared)
        return {op.location.offset: first.setdefault(numbers[op], op.location.offset) for op in ops}

    def _leader(self, offset: int) -> int:
        return self._leaders.get(offset, offset)

    @cached_property
    def _arithmetic_of_original(self) -> Arithmetic:
        return self._arithmetic(self._original())

    def _arithmetic(self, trace: Trace) -> Arithmetic:
        found: Arithmetic = defaultdict(list)
        for operation in (operation for flow in trace for operation in float_operations(flow)):
            factors, addends = (
                frozenset(map(self._leader, s)) for s in (operation.factors, operation.addends)
            )
            found[self._leader(operation.line)].append(operation._replace(factors=factors, addends=addends))
        return found


def _special(forms: Forms) -> Forms:
    return Counter({form: count for form, count in forms.items() if form.kind == "special"})
