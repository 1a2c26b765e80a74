"""`fit --save`: keep what a search found, as rules."""

from dataclasses import dataclass
from pathlib import Path

from regfit.config.saving import save_rules
from regfit.diagnose.wording import counted, listed, short_name
from regfit.errors import printable
from regfit.ptx.reader import parse_module
from regfit.search.budget import Budget
from regfit.search.replay import exact_rule
from regfit.search.results import FitResult, KernelFit


@dataclass(frozen=True)
class Saved:
    path: Path
    kept: tuple[KernelFit, ...]
    missed: tuple[KernelFit, ...]

    @property
    def fields(self) -> dict[str, object]:
        return {"file": str(self.path), "kernels": [kernel.name for kernel in self.kept]}

    def __str__(self) -> str:
        lines = [f"Saved {counted(len(self.kept), 'rule')} in {self.path}"] if self.kept else []
        if self.missed:
            names = listed([short_name(kernel.demangled) for kernel in self.missed])
            lines.append(f"Saved no rule for {names}, since the goal was not met")
        return "\n".join(map(printable, lines))


def save_fit(result: FitResult, budget: Budget, path: Path) -> Saved:
    """Only kernels that met their goal get a rule: a build would refuse the others."""
    module = parse_module(result.original_ptx, result.input)
    kept = tuple(kernel for kernel in result.kernels if kernel.goal_met)
    if kept:
        version = result.ptxas_version
        save_rules(path, [exact_rule(module, k.name, result.arch, version, budget, k.recipe) for k in kept])
    return Saved(path, kept, tuple(kernel for kernel in result.kernels if not kernel.goal_met))
