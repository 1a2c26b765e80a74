"""The stores that a block has made so far, and which of them an access may overlap.

A set of stores is a bit mask. A store is known by its place and by how many went there before it, so it has
the same bit in both kernels, wherever it stands.
"""

from collections import Counter, defaultdict
from typing import NamedTuple


class Place(NamedTuple):
    space: str
    """Empty for a generic address, which may lie in any space."""
    base: int
    """The symbolic part of the address."""
    width: int
    offset: int
    size: int

    @property
    def offsets(self) -> list[int]:
        return [offset % (1 << self.width) for offset in range(self.offset, self.offset + self.size)]


StoreName = tuple[Place, int]


class Stores:
    def __init__(self, bits: dict[StoreName, int]) -> None:
        """`bits` is shared with the same block of the other kernel."""
        self._bits = bits
        self._counts: Counter[Place] = Counter()
        self._by_space: dict[str, int] = defaultdict(int)
        self._by_base: dict[tuple[str, int], int] = defaultdict(int)
        self._by_byte: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)

    def add(self, place: Place) -> StoreName:
        name = place, self._counts[place]
        self._counts[place] += 1
        bit = 1 << self._bits.setdefault(name, len(self._bits))
        self._by_space[place.space] |= bit
        self._by_base[place.space, place.base] |= bit
        by_byte = self._by_byte[place.space, place.base]
        for offset in place.offsets:
            by_byte[offset] = by_byte[offset] | bit if offset in by_byte else bit
        return name

    def reaching(self, space: str) -> int:
        found = 0
        for other, stores in self._by_space.items():
            if space == other or not space or not other:
                found |= stores
        return found

    def overlapping(self, place: Place) -> int:
        found = self.reaching(place.space)
        if same_base := self._by_base.get((place.space, place.base)):
            found &= ~same_base
            by_byte = self._by_byte[place.space, place.base]
            for offset in place.offsets:
                found |= by_byte.get(offset, 0)
        return found
