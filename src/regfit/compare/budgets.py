"""Hold kernels to the rules of `regfit.toml`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from regfit.compare.ratchet import spill_text
from regfit.compare.records import Record, occupancy_of
from regfit.compare.results import Change
from regfit.config import Config, Rule, find_config, read_config
from regfit.diagnose.subject import Launch, Subject
from regfit.diagnose.wording import counted, listed, short_name
from regfit.errors import InputError


class Budgets:
    """Each input has the rules that a build of it would find."""

    def __init__(self, named: Path | str | None, is_enabled: bool) -> None:
        self._named = named
        self._is_enabled = is_enabled
        self._by_input: dict[str, Config] = {}
        self._by_path: dict[Path, Config] = {}
        self._rules: dict[Subject, Rule | None] = {}
        if is_enabled and named:
            self._read(Path(named))  # before the long work

    def launch_of(self, subject: Subject) -> Launch:
        """What the options leave open, the kernel's rule may say."""
        rule, given = self._rule(subject), subject.launch
        if rule is None:
            return given
        dynamic = given.dynamic_shared_bytes
        if dynamic is None and subject.kernel.dynamic_shared_bytes is None:
            dynamic = rule.dynamic_smem
        return Launch(given.threads or rule.threads, dynamic)

    def broken_by(self, subject: Subject, record: Record) -> list[Change]:
        rule = self._rule(subject)
        if rule is None:
            return []
        config = self._config(subject.build.input)
        if rule.blocks and not (rule.threads or record.threads or record.declared_threads):
            problem = f"{short_name(record.kernel)} declares no block size, so blocks needs threads"
            raise InputError(problem, str(config.path), config.line_of(rule))
        return [
            Change("budget", "worse", f"The budget at `{_place(config, rule)}` {miss}.")
            for miss in _misses(rule, record)
        ]

    def idle_rules(self) -> Iterator[str]:
        """A rule with a slip in its `match` would otherwise pass for ever."""
        for path, config in self._by_path.items():
            subjects = [s for s in self._rules if self._config(s.build.input) is config]
            archs = {subject.build.arch or "" for subject in subjects}
            idle = [
                rule.match
                for rule in config.rules
                if any(map(rule.covers, archs))
                and not any(rule.matches(s.kernel.name, s.kernel.demangled) for s in subjects)
            ]
            if idle:
                yield f"{_shown(path)} has rules that match no kernel here: {listed(idle)}"

    def _rule(self, subject: Subject) -> Rule | None:
        if subject not in self._rules:
            kernel, build = subject.kernel, subject.build
            rules = self._config(build.input).rules_for(kernel.name, kernel.demangled, build.arch or "")
            self._rules[subject] = rules[0] if rules else None
        return self._rules[subject]

    def _config(self, source: str) -> Config:
        if source not in self._by_input:
            path = find_config(Path(source), self._named) if self._is_enabled else None
            self._by_input[source] = self._read(path) if path else Config()
        return self._by_input[source]

    def _read(self, path: Path) -> Config:
        if path not in self._by_path:
            self._by_path[path] = read_config(path)
        return self._by_path[path]


def _misses(rule: Rule, record: Record) -> Iterator[str]:
    if rule.registers and record.registers > rule.registers:
        yield f"is {rule.registers} registers, and the kernel has {record.registers}"
    launched = (
        record if record.dynamic_shared is not None else replace(record, dynamic_shared=rule.dynamic_smem)
    )
    resident = occupancy_of(launched, rule.threads)
    if rule.blocks and resident and resident.blocks_per_sm < rule.blocks:
        wanted = f"{counted(rule.blocks, 'block')} of {resident.threads} threads per SM"
        yield f"is {wanted}, and the kernel gets {resident.blocks_per_sm}"
    is_bare_recipe = rule.recipe and not (
        rule.registers or rule.blocks or rule.keep_occupancy or rule.found_for
    )
    if record.spills and not (rule.allow_spills or is_bare_recipe):
        yield f"allows no spills, and the kernel spills {spill_text(record)}"


def _place(config: Config, rule: Rule) -> str:
    assert config.path is not None
    line = config.line_of(rule)
    return f"{_shown(config.path)}:{line}" if line else _shown(config.path)


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
