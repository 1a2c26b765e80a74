"""Put each kernel's best variant back into the module, under one set of ptxas flags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from regfit.binary import kernel_code
from regfit.errors import ToolError
from regfit.ptx.reader import parse_module
from regfit.ptx.syntax import Module
from regfit.search.assembler import Assembler
from regfit.search.beam import BeamSearch, Trial
from regfit.search.figures import Figures, figures_of
from regfit.search.recipe import Recipe, UsageLevel
from regfit.search.safety import Variant, module_hazards
from regfit.search.space import OTHER_USAGE_LEVELS
from regfit.toolchain import Assembly, AssemblyError
from regfit.verify import verify_module

Picks = Mapping[BeamSearch, Trial | None]
"""None leaves a kernel as it was."""

SECOND_CHOICES = 3
WORTH_A_FLAG = 0.75


@dataclass(frozen=True)
class Composition:
    picks: Picks
    module: Module
    flags: tuple[str, ...]
    """Those that regfit adds to the user's."""
    assembly: Assembly

    def recipe(self, search: BeamSearch) -> Recipe:
        return _recipe(search, self.picks[search])

    def figures(self, search: BeamSearch) -> Figures:
        return figures_of(self.assembly, search.kernel, search.goal, self.recipe(search).dynamic_bytes)


def compose(module: Module, assembler: Assembler, searches: Sequence[BeamSearch]) -> Composition:
    best = _build(module, assembler, _picks(searches, None), ())
    for level, picks in _promising_levels(best.picks):
        other = _build(module, assembler, picks, Recipe((UsageLevel(level),)).ptxas_flags)
        if _faults(other) < _faults(best) and _spares_the_rest(other, best):
            best = other
            break
    best = _with_second_choices(module, assembler, best)
    best = _without_hazards(module, assembler, best)
    _prove(module, best)
    return best


def _picks(searches: Sequence[BeamSearch], level: int | None) -> Picks:
    return {search: next(search.ranked(level), None) for search in searches}


def _promising_levels(usual: Picks) -> Iterator[tuple[int, Picks]]:
    """A level is a flag that the user must carry into their build, so it has to save many spills.

    Any saving will do where ptxas's knobs alone would otherwise be the better choice.
    """

    def spills(picks: Picks) -> int:
        return sum(trial.figures.spill_bytes for trial in picks.values() if trial)

    is_beaten = any(search.is_beaten_by_knobs(trial) for search, trial in usual.items() if trial)
    enough = spills(usual) * (1 if is_beaten else WORTH_A_FLAG)
    options = {level: _picks(list(usual), level) for level in OTHER_USAGE_LEVELS if spills(usual)}
    for level, picks in sorted(options.items(), key=lambda option: spills(option[1])):
        caps_as_many = all(picks[search] for search, trial in usual.items() if trial)
        if caps_as_many and spills(picks) < enough:
            yield level, picks


def _build(module: Module, assembler: Assembler, picks: Picks, flags: tuple[str, ...]) -> Composition:
    fitted = module
    for search, trial in picks.items():
        fitted = search.kernel.variants.graft(_recipe(search, trial), fitted)
    try:
        return Composition(picks, fitted, flags, assembler(fitted.text, flags))
    except AssemblyError:
        # If the fault is in another kernel, this reports it with the input's own line numbers.
        assembler(module.text)
        raise


def _recipe(search: BeamSearch, trial: Trial | None) -> Recipe:
    return trial.recipe if trial else search.kernel.reference


def _faults(composition: Composition) -> tuple[int, int]:
    figures = {search: composition.figures(search) for search in composition.picks}
    return sum(not search.fits(f) for search, f in figures.items()), sum(
        f.spill_bytes for f in figures.values()
    )


def _spares_the_rest(flagged: Composition, plain: Composition) -> bool:
    rewritten = {search.kernel.name for search, trial in flagged.picks.items() if trial}
    before, after = kernel_code(plain.assembly.cubin), kernel_code(flagged.assembly.cubin)
    return all(after[name] == code for name, code in before.items() if name not in rewritten)


def _with_second_choices(module: Module, assembler: Assembler, first: Composition) -> Composition:
    """A kernel can come out differently in the whole module than it did alone."""
    best = current = first
    for _ in range(SECOND_CHOICES):
        picks = dict(current.picks)
        for search, trial in current.picks.items():
            if trial and current.figures(search).spill_bytes > trial.figures.spill_bytes:
                picks[search] = next(
                    (t for t in search.ranked(trial.point.level) if t.rank > trial.rank), trial
                )
        if picks == current.picks:
            break
        current = _build(module, assembler, picks, first.flags)
        best = min(best, current, key=_faults)
    return best


def _without_hazards(module: Module, assembler: Assembler, composition: Composition) -> Composition:
    """A pick that is unsafe in the whole module gives way to the next, and at last to the original."""
    for attempt in count():
        picks = dict(composition.picks)
        variants = {c.kernel.name: Variant(c.kernel, c.goal, composition.recipe(c)) for c in picks}
        hazards = module_hazards(module, composition.module, assembler, variants, composition.assembly)
        blamed = {c: trial for c, trial in picks.items() if trial and c.kernel.name in hazards}
        if not blamed and not (hazards and composition.flags):
            break
        for search, trial in blamed.items():
            search.hazards[trial] = hazards[search.kernel.name]
            picks[search] = next(search.ranked(None), None) if attempt < SECOND_CHOICES else None
        if composition.flags:
            picks = dict(_picks(list(picks), None))
        composition = _build(module, assembler, picks, ())
    if reasons := [hazard.reason for hazard in hazards.values() if hazard.kind == "wait"]:
        raise ToolError(f"no safe build was found: {reasons[0]}; try another release of ptxas")
    return composition


def _prove(module: Module, composition: Composition) -> None:
    """Each variant was proved alone. This proves the very text that is written."""
    written = parse_module(composition.module.text, module.source)
    recipes = {search.kernel.name: composition.recipe(search) for search in composition.picks}
    reserved = {name: recipe.reserved for name, recipe in recipes.items() if recipe.reserved}
    verify_module(module, written, recipes.keys(), reserved)
