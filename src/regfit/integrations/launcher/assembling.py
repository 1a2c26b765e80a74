"""Decide what one of nvcc's runs of ptxas is to assemble."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from regfit.config import Rule
from regfit.errors import RegfitError
from regfit.integrations.job import Job, matching_rules
from regfit.integrations.launcher.messages import Policy
from regfit.integrations.outcome import Notice, Outcome
from regfit.toolchain import Tool, find_tool

_INTERMEDIATE = re.compile(r"(?:tmpxft_\w+-\d+_)?(.*?)(?:\.compute_\w+)?")


@dataclass(frozen=True)
class _Call:
    """nvcc writes: -arch=... FLAGS INPUT -o OUTPUT, and then at times more flags."""

    arch: str
    flags: tuple[str, ...]
    input: Path
    position: int

    @classmethod
    def parse(cls, words: list[str]) -> "_Call":
        position = len(words) - 2 - words[::-1].index("-o")
        flags = (word for word in words[1:position] + words[position + 3 :] if word != "-m64")
        return cls(words[0].removeprefix("-arch="), tuple(flags), Path(words[position]), position)


class Interceptor:
    def __init__(self, ptxas: str, policies: Mapping[Path, Policy], folder: Path) -> None:
        """`policies` is by source file."""
        self.ptxas = ptxas
        self.policies = policies
        self.folder = folder
        self.calls = 0

    def answer(self, words: list[str]) -> tuple[str, list[str] | None]:
        self.calls += 1
        command = [self.ptxas, *words]
        if "-o" not in words or not words[0].startswith("-arch=sm_"):
            return "", command
        call = _Call.parse(words)
        source, policy = self._origin(call.input)
        try:
            ptx = call.input.read_bytes().decode("utf-8", "surrogateescape")
        except OSError:
            return "", command
        if not (rules := matching_rules(policy.config, ptx, call.arch)):
            return "", command
        outcome = self._outcome(call, ptx, rules)
        said = "".join(
            policy.line(notice.severity, f"{source.name}: {notice}", rules[notice.kernel][0])
            for notice in outcome.notices
        )
        if any(policy.stops_at(notice.severity) for notice in outcome.notices):
            return said, None
        if outcome.ptx is not None:
            command[1 + call.position : 2 + call.position] = [*outcome.flags, self._write(call, outcome.ptx)]
        return said, command

    @cached_property
    def _tool(self) -> Tool:
        return find_tool("ptxas", Path(self.ptxas))

    def _origin(self, ptx: Path) -> tuple[Path, Policy]:
        """nvcc names its intermediate files after their source."""
        named = _INTERMEDIATE.fullmatch(ptx.stem)
        stem = named[1] if named else ptx.stem
        return max(self.policies.items(), key=lambda item: item[0].stem == stem)

    def _outcome(self, call: _Call, ptx: str, rules: Mapping[str, tuple[Rule, ...]]) -> Outcome:
        try:
            return Job(ptx, call.arch, self._tool, call.flags, rules).outcome()
        except RegfitError as error:
            reason = str(error)
        except Exception as error:  # a fault in regfit must not cost the user their build
            reason = f"regfit failed with {error!r}; please report this"
        message = f"the code for {call.arch} is left as it was built: {reason}"
        return Outcome(notices=(Notice(next(iter(rules)), "failure", message),))

    def _write(self, call: _Call, ptx: str) -> str:
        path = self.folder / str(self.calls) / call.input.name
        path.parent.mkdir()
        path.write_bytes(ptx.encode("utf-8", "surrogateescape"))
        return str(path)
