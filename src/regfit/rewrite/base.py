"""What all passes have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple, Self

from regfit.hardware import Architecture
from regfit.ptx.code import Code
from regfit.ptx.syntax import Module


@dataclass(frozen=True)
class Pass:
    """Its settings are whole numbers and switches. Those left at their default are not printed."""

    name: ClassVar[str]
    never_zero: ClassVar[tuple[str, ...]] = ()
    """The settings for which 0 has no meaning."""

    def __str__(self) -> str:
        settings = [
            field.name if value is True else f"{field.name}={value}"
            for field in fields(self)
            if field.repr and (value := getattr(self, field.name)) != field.default
        ]
        return f"{self.name}({', '.join(settings)})" if settings else self.name


class Constraints(NamedTuple):
    """What a pass may go by when it lists its settings."""

    arch: Architecture
    registers: int
    threads: int | None
    blocks: int | None
    """Those that are to be resident on an SM. None, like `threads`, if the block size is unknown."""


class CodePass(Pass, ABC):
    """Changes instructions."""

    is_for_speed: ClassVar[bool] = False
    """It saves no registers and must be timed, so `tune` tries it and `fit` does not."""

    @classmethod
    def candidates(cls, constraints: Constraints) -> Sequence[Self]:
        """The settings for the search to try, the best guess first. From there it steps to nearby values.

        None for a pass that `search/space.py` sets together with others.
        """
        return ()

    @abstractmethod
    def apply(self, code: Code) -> Code:
        """Returns the very same object if there is nothing to do."""


class TextPass(Pass, ABC):
    """Edits a few statements, and leaves the rest of the text as it is."""

    @abstractmethod
    def apply(self, module: Module, kernel: str) -> Module: ...


class StructurePass(TextPass, ABC):
    """Changes what the proof of values takes as given, and so has a proof of its own.

    It runs ahead of the passes that change instructions, and raises InputError where it cannot apply.
    """


class FramePass(StructurePass, ABC):
    """Takes the stack frame out of local memory."""
