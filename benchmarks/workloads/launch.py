"""The description of one launch: its grid, its arguments and what they point to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Large arrays repeat this many random values. It is prime, so no stride of a kernel lines up with it.
PERIOD = 1_000_003
NULL = np.uint64(0)
# NumPy has no bfloat16, so arrays of it hold the bits.
BFLOAT16 = np.uint16


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    IN_PLACE = "in place"


@dataclass(frozen=True, eq=False)
class Array:
    """An array in device memory; as an argument, its address."""

    name: str
    role: Role
    size: int
    values: NDArray[Any]
    """Repeated to fill the array. An output has none, and takes only their type."""
    unwritten: int = 0
    """How many elements of an output the kernel leaves alone."""

    @property
    def element_type(self) -> str:
        return "bfloat16" if self.values.dtype == BFLOAT16 else str(self.values.dtype.name)


@dataclass(frozen=True)
class Struct:
    """A C structure, passed by value."""

    fields: tuple[Array | np.generic, ...]


Argument = Array | Struct | np.generic


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]
    arguments: tuple[Argument, ...]

    def arrays(self) -> Iterator[Array]:
        for argument in self.arguments:
            fields = argument.fields if isinstance(argument, Struct) else (argument,)
            yield from (field for field in fields if isinstance(field, Array))


def given(name: str, values: NDArray[Any], size: int | None = None, role: Role = Role.INPUT) -> Array:
    flat = np.ascontiguousarray(values).ravel()
    return Array(name, role, size or flat.size, flat[:size])


def uniform(
    name: str, rng: np.random.Generator, size: int, low: float, high: float, dtype: DTypeLike = np.float64
) -> Array:
    return given(name, rng.uniform(low, high, min(size, PERIOD)).astype(dtype), size)


def output(name: str, size: int, dtype: DTypeLike = np.float64, unwritten: int = 0) -> Array:
    return Array(name, Role.OUTPUT, size, np.empty(0, dtype), unwritten)


def to_bfloat16(values: NDArray[Any]) -> NDArray[np.uint16]:
    """Rounds towards zero."""
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(BFLOAT16)


def pack(argument: Argument, address_of: Callable[[Array], int]) -> bytes:
    """The argument as the kernel's parameter space holds it."""
    fields = argument.fields if isinstance(argument, Struct) else (argument,)
    values = [np.uint64(address_of(field)) if isinstance(field, Array) else field for field in fields]
    layout = np.dtype([(f"field{i}", value.dtype) for i, value in enumerate(values)], align=True)
    record = np.zeros(1, layout)
    record[0] = tuple(values)
    return record.tobytes()
