"""What became of a module's rules. It is small and plain, so that a cache can hold it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from regfit.errors import printable

Severity = Literal["note", "warning", "failure"]
"""A failure is a rule that was not applied. It is a warning too, unless the build is strict."""


@dataclass(frozen=True)
class Notice:
    kernel: str
    severity: Severity
    message: str

    def __str__(self) -> str:
        return printable(self.message)


@dataclass(frozen=True)
class Applied:
    recipe: str
    registers: int
    blocks_per_sm: int | None
    dynamic_shared_bytes: int | None
    """The size to launch with."""


@dataclass(frozen=True)
class Outcome:
    ptx: str | None = field(default=None, repr=False)
    """None if the module stays as it was."""
    flags: tuple[str, ...] = ()
    """What ptxas needs beside the flags that it had."""
    applied: dict[str, Applied] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Outcome":
        stored = json.loads(data)
        applied = {name: Applied(**fields) for name, fields in stored["applied"].items()}
        notices = tuple(Notice(**fields) for fields in stored["notices"])
        return cls(stored["ptx"], tuple(stored["flags"]), applied, notices)
