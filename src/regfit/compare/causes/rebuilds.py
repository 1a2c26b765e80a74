"""Build the new side again with one thing changed, to turn a guess into a result."""

from dataclasses import replace

from regfit.diagnose.evidence.program import Program
from regfit.diagnose.subject import BuildContext, Subject
from regfit.diagnose.trials import ALLOWANCE, Allowance, Outcome, Trials


class Rebuilds:
    """The kernels of one build share their results, and all builds one allowance."""

    def __init__(self, is_enabled: bool) -> None:
        self._allowance = Allowance(ALLOWANCE if is_enabled else 0)
        self._trials: dict[BuildContext, Trials] = {}

    def of(self, subject: Subject) -> Trials:
        if subject.context not in self._trials:
            self._trials[subject.context] = Trials(subject.context.program, self._allowance)
        return self._trials[subject.context]

    def with_ptxas_of(self, old: Subject, new: Subject) -> Outcome | None:
        if not (old.build.sources and new.build.sources and new.build.linkage == "whole-program"):
            return None
        crossed = replace(new.build, options=replace(new.build.options, ptxas=old.build.options.ptxas))
        return Trials(Program(crossed), self._allowance).reassembled(new.kernel.name)
