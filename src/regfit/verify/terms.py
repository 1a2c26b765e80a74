"""Symbolic values. A value is a number, and equal numbers stand for equal bits.

Integer sums are kept in a normal form, so that an address is recognised however it was added up.
"""

from collections.abc import Hashable

UNSET = 0
"""What a cell holds before its first write: any bits at all."""

_LONGEST_SUM = 64
"""A longer sum becomes an atom, so that a long accumulation takes linear time."""

Form = tuple[int, dict[int, int]]
"""A constant, and the coefficient of each atom."""


class Terms:
    def __init__(self) -> None:
        self._values: dict[Hashable, int] = {"unset": UNSET}
        self._forms: dict[int, Form] = {}
        self._choices: dict[int, tuple[int, int, int]] = {}
        self.doubtful = {UNSET}
        """The values that may depend on an unset cell. Two of them can be equal here, yet differ in fact."""

    def apply(self, operation: Hashable, operands: tuple[int, ...] = ()) -> int:
        """An uninterpreted function."""
        value = self._values.setdefault((operation, operands), len(self._values))
        if not self.doubtful.isdisjoint(operands):
            self.doubtful.add(value)
        return value

    def find(self, operation: Hashable, operands: tuple[int, ...]) -> int | None:
        """The result of `apply`, if that has been called with the same."""
        return self._values.get((operation, operands))

    def operands(self) -> dict[int, tuple[int, ...]]:
        """What each value was made from. That of a loop also depends on what closes the loop."""
        found: dict[int, tuple[int, ...]] = {}
        for key, value in self._values.items():
            match key:
                case (("loop", _, (int(group), _)), tuple(operands)):
                    found[value] = (*operands, group)
                case (_, tuple(operands)):
                    found[value] = operands
        return found

    def leaf(self, width: int, content: int | str) -> int:
        if isinstance(content, str):
            return self.apply(("name", width, content))
        return self._linear(width, content, {})

    def form(self, value: int) -> Form:
        return self._forms.get(value) or (0, {value: 1})

    def number(self, value: int) -> int | None:
        form = self._forms.get(value)
        return form[0] if form and not form[1] else None

    def choice(self, condition: int, chosen: int, otherwise: int) -> int:
        """The result of a guarded write."""
        if (inner := self._choices.get(chosen)) and inner[0] == condition:
            chosen = inner[1]
        if (inner := self._choices.get(otherwise)) and inner[0] == condition:
            otherwise = inner[2]
        if chosen == otherwise:
            return chosen
        value = self.apply("choice", (condition, chosen, otherwise))
        if value != chosen:
            self._choices[value] = condition, chosen, otherwise
        return value

    def settle_choice(self, condition: int, chosen: int, otherwise: int) -> None:
        """The caller has shown that `otherwise` equals `chosen` wherever the condition fails."""
        self._values.setdefault(("choice", (condition, chosen, otherwise)), chosen)

    def sum(self, width: int, first: int, second: int, sign: int = 1) -> int:
        (constant, atoms), (other_constant, other_atoms) = self.form(first), self.form(second)
        atoms = dict(atoms)
        for atom, coefficient in other_atoms.items():
            atoms[atom] = (atoms.get(atom, 0) + sign * coefficient) % (1 << width)
            if not atoms[atom]:
                if atom in self.doubtful:
                    return self.apply(("uncancelled", width, sign), (first, second))
                del atoms[atom]
        return self._linear(width, constant + sign * other_constant, atoms)

    def scaled(self, width: int, value: int, factor: int) -> int:
        constant, atoms = self.form(value)
        products = {atom: coefficient * factor % (1 << width) for atom, coefficient in atoms.items()}
        # Twice a doubtful atom may stand for the sum of two values that differ, which need not be even.
        if factor % (1 << width) and any(not c and atom in self.doubtful for atom, c in products.items()):
            return self.apply(("uncancelled product", width, factor), (value,))
        return self._linear(width, constant * factor, {atom: c for atom, c in products.items() if c})

    def product(self, width: int, first: int, second: int) -> int:
        for value, other in ((first, second), (second, first)):
            if (factor := self.number(other)) is not None:
                return self.scaled(width, value, factor)
        return self.apply(("product", width), (min(first, second), max(first, second)))

    def extended(self, value: int, old_width: int, width: int, signed: bool) -> int:
        if old_width == width:
            return value
        number = self.number(value)
        if number is None:
            return self.apply(("extended", old_width, width, signed), (value,))
        is_negative = signed and number >> (old_width - 1)
        return self.leaf(width, number - (1 << old_width) if is_negative else number)

    def split(self, width: int, value: int) -> tuple[int, int]:
        """A value without its constant part, and that part."""
        constant, atoms = self.form(value)
        return (self._linear(width, 0, atoms), constant) if constant else (value, 0)

    def _linear(self, width: int, constant: int, atoms: dict[int, int]) -> int:
        constant %= 1 << width
        if not constant and len(atoms) == 1 and 1 in atoms.values():
            return next(iter(atoms))
        value = self._values.setdefault((width, constant, frozenset(atoms.items())), len(self._values))
        if len(atoms) <= _LONGEST_SUM:
            self._forms[value] = constant, atoms
        if not self.doubtful.isdisjoint(atoms):
            self.doubtful.add(value)
        return value
