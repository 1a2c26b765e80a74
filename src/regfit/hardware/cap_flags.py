"""The ptxas options that bear on a kernel's register limit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from regfit.errors import InputError

_OPTION = re.compile(r"--?(maxrregcount|maxntid|minnctapersm|override-directive-values)(?:=(.*))?", re.DOTALL)


@dataclass(frozen=True)
class CapFlags:
    maxrregcount: int | Literal["archmin", "archmax"] | None = None
    maxntid: int | None = None
    """The product of the dimensions."""
    minnctapersm: int | None = None
    override_directive_values: bool = False

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "CapFlags":
        """Pick these options out of a ptxas command line, and pass over all others."""
        flags = cls()
        remaining = iter(arguments)
        for argument in remaining:
            match = _OPTION.fullmatch(argument)
            if not match:
                continue
            name = match[1]
            if name == "override-directive-values":
                flags = replace(flags, override_directive_values=True)
                continue
            value = next(remaining, "") if match[2] is None else match[2]
            if name == "maxntid":
                # It is a list option: given again, it adds dimensions.
                threads = prod(_number(name, size) for size in value.split(","))
                flags = replace(flags, maxntid=threads * (flags.maxntid or 1))
            elif name == "minnctapersm":
                flags = replace(flags, minnctapersm=_number(name, value))
            elif value == "archmin":
                flags = replace(flags, maxrregcount="archmin")
            elif value == "archmax":
                flags = replace(flags, maxrregcount="archmax")
            else:
                flags = replace(flags, maxrregcount=_number(name, value))
        return flags


def _number(option: str, text: str) -> int:
    """Read a number as ptxas does, by C's rules: 0x28 and 050 are both 40."""
    if re.fullmatch(r"0[0-7]{0,11}", text):
        return int(text, 8)
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,8}|[1-9][0-9]{0,9}", text):
        return int(text, 0)
    raise InputError(f"ptxas option --{option} needs a whole number, not {text!r}")
