"""What the runs of both kernels must have in common."""

from collections import Counter, defaultdict
from itertools import zip_longest

from regfit.verify.effects import Effect
from regfit.verify.execution import Run, Step
from regfit.verify.flow import Flow
from regfit.verify.program import Program
from regfit.verify.spelling import is_same, spelling
from regfit.verify.unproved import Unproved, quote


def check_skeleton(original: Program, rewritten: Program, has_second_body: bool) -> None:
    # The guard ends the first block, and branches past the second body.
    second_body = range(1, original.blocks[0].successors[-1] if has_second_body else 0)
    pragmas = [
        (block, pragma)
        for block, pragma in zip(original.pragma_blocks, original.pragmas, strict=True)
        if block not in second_body or block in rewritten.pragma_blocks or pragma.arguments != '"nounroll"'
    ]
    declarations = zip_longest(original.directives, rewritten.directives)
    for old, new in (*declarations, *zip_longest((pragma for _, pragma in pragmas), rewritten.pragmas)):
        if old is None or new is None or not is_same(old, new):
            raise Unproved(
                f"the declarations and pragmas differ from the original's at {quote(new or old)}", old, new
            )
    for old_block, new_block in zip(original.blocks, rewritten.blocks, strict=False):
        if old_block.successors != new_block.successors:
            last = new_block.instructions[-1:] or old_block.instructions[-1:]
            place = f" after {quote(last[0].statement)}" if last else ""
            ends = (
                block.instructions[-1].statement if block.instructions else None
                for block in (old_block, new_block)
            )
            raise Unproved(f"the control flow differs from the original's{place}", *ends)
    if len(original.blocks) != len(rewritten.blocks):
        raise Unproved("the control flow differs from the original's at its end")
    if [block for block, _ in pragmas] != rewritten.pragma_blocks:
        raise Unproved("a .pragma has moved to another block")


def check_effects(original: Run, rewritten: Run, cell_names: list[str]) -> None:
    for old, new in zip_longest(original.ordered, rewritten.ordered):
        if old is None:
            raise Unproved(f"{_new(new)} is not in the original")
        if new is None:
            raise Unproved(f"{_old(old)} is missing from its block")
        _check_same(old, new, cell_names)
    for name, store in rewritten.stores.items():
        if name not in original.stores:
            raise Unproved(f"{_new(store.step)} stores to an address that the original's block does not")
        _check_same(original.stores[name].step, store.step, cell_names)
    for name, store in original.stores.items():
        if name not in rewritten.stores:
            raise Unproved(f"{_old(store.step)} is missing from its block")
        if store.after != rewritten.stores[name].after:
            moved = _new(rewritten.stores[name].step)
            raise Unproved(f"{moved} has crossed an ordered instruction or a store that may overlap it")
    if lost := _markers(original) - _markers(rewritten):
        raise Unproved(f"the original's `{next(iter(lost))}` is missing from its block")


def check_loads(runs: list[tuple[Run, Run]], flow: Flow) -> None:
    """A load may fault, so each must repeat one that the original makes on every path through its block."""
    made: dict[tuple[int, int | None], list[int]] = defaultdict(list)
    for original, _ in runs:
        for step, outcome in original.loads:
            made[outcome, step.condition].append(original.block)
    read_only = {load.value for original, _ in runs for load in original.read_only}
    for original, rewritten in runs:
        allowance = Counter(outcome for _, outcome in original.loads)
        for step, outcome in rewritten.loads:
            candidates = (made.get((outcome, condition), ()) for condition in {step.condition, None})
            if not any(flow.dominates(block, rewritten.block) for blocks in candidates for block in blocks):
                raise Unproved(
                    f"{_new(step)} repeats no load that the original makes on every path to it, "
                    "from the same address and between the same stores and barriers",
                    rewritten=step.instruction.statement,
                )
            allowance[outcome] -= 1
            if allowance[outcome] < 0 and outcome not in read_only and not _may_repeat(step):
                raise Unproved(
                    f"{_new(step)} reads again what another thread may have changed",
                    rewritten=step.instruction.statement,
                )


def check_hints(original: Run, rewritten: Run) -> None:
    """The original's prefetches stay, and a new one asks only for what its block goes on to load."""
    left = Counter((spot, step.condition) for step, spot in original.hints)
    for step, spot in rewritten.hints:
        left[spot, step.condition] -= 1
        if left[spot, step.condition] < 0 and spot not in original.fetched:
            raise Unproved(
                f"{_new(step)} asks for an address that the original's block is not sure to load",
                rewritten=step.instruction.statement,
            )
    for step, spot in original.hints:
        if left[spot, step.condition] > 0:
            raise Unproved(f"{_old(step)} is missing from its block")


def _may_repeat(load: Step) -> bool:
    """In shared memory, a write by another thread between the same two barriers would be a race."""
    assert load.instruction.access
    return load.instruction.effect is not Effect.LOAD or load.instruction.access.space == "shared"


def _check_same(old: Step, new: Step, cell_names: list[str]) -> None:
    if old.instruction.shape != new.instruction.shape or len(old.values) != len(new.values):
        raise Unproved(f"{_new(new)} stands in the place of {_old(old)}")
    if old.condition != new.condition:
        raise Unproved(f"{_new(new)} does not run under the same condition as {_old(old)}")
    # The addresses of stores are compared as a whole, with their offsets.
    for index in range(1 if new.instruction.access else 0, len(new.values)):
        if old.values[index] != new.values[index]:
            source = new.instruction.sources[index]
            name = cell_names[source] if isinstance(source, int) else source.content
            raise Unproved(f"in {_new(new)}, {name} is not known to hold what it does in {_old(old)}")


def _markers(run: Run) -> Counter[str]:
    return Counter(
        spelling(s.instruction.statement) for s in run.steps if s.instruction.effect is Effect.MARKER
    )


def _new(step: Step) -> str:
    return quote(step.instruction.statement)


def _old(step: Step) -> str:
    return f"the original's {quote(step.instruction.statement)} (line {step.instruction.statement.line})"
