"""The steps of the proof, in order."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from regfit.ptx.declarations import declared_by
from regfit.ptx.syntax import Function, Module, Statement
from regfit.verify.asynchronous import check_asynchronous
from regfit.verify.blame import Pair, first_difference
from regfit.verify.directives import check_directives
from regfit.verify.effects import Effect
from regfit.verify.execution import Run
from regfit.verify.flow import Flow
from regfit.verify.frame import name_of_copy, with_frame_moved
from regfit.verify.induction import run_both
from regfit.verify.obligations import check_effects, check_hints, check_loads, check_skeleton
from regfit.verify.program import Program
from regfit.verify.rounding import Rounding, check_one_way
from regfit.verify.slots import check_slots, promote_slots, slot_space
from regfit.verify.specialisation import guarded_threads, with_second_body
from regfit.verify.spelling import is_same, is_spill_pragma, spills_to_shared
from regfit.verify.surroundings import Surroundings, check_header, check_rest
from regfit.verify.terms import Terms
from regfit.verify.unproved import Unproved


def verify(original: Module, rewritten: Module, kernel: str, reserved: range | None = None) -> range:
    """Raises Unproved unless the kernel, with all that it uses, computes the same in both modules.

    `reserved` are the bytes of dynamic shared memory that each launch adds for slots, after its own. Returns
    those of them that the slots take.
    """
    try:
        return _prove(original, rewritten, kernel, reserved)
    except Unproved as error:
        error.kernel = kernel
        raise


def verify_module(
    original: Module, rewritten: Module, kernels: Collection[str], reserved: Mapping[str, range] | None = None
) -> None:
    """Proves each of the kernels, and that nothing else in the module has changed."""
    check_header(original, rewritten)
    for kernel in kernels:
        verify(original, rewritten, kernel, (reserved or {}).get(kernel))
    verify_rest(original, rewritten, kernels)


def verify_rest(original: Module, rewritten: Module, kernels: Collection[str]) -> None:
    """Raises Unproved if anything has changed but these kernels, their callees and their arrays of slots."""
    used = [Surroundings(rewritten, _kernel(rewritten, kernel, "rewritten")) for kernel in kernels]
    added = [surroundings.added_array(original) for surroundings in used]
    functions = {*kernels, *(name for surroundings in used for name in surroundings.items)}
    known = {item.name for item in original.items if isinstance(item, Function)}
    copies = ({name_of_copy(name, kernel) for name in known for kernel in kernels} & functions) - known
    items = [
        i for i in rewritten.items if i not in added and not (isinstance(i, Function) and i.name in copies)
    ]
    check_rest(original, replace(rewritten, items=items), functions)


def _prove(original: Module, rewritten: Module, kernel: str, reserved: range | None) -> range:
    old, new = _kernel(original, kernel, "original"), _kernel(rewritten, kernel, "rewritten")
    check_header(original, rewritten)
    moved = with_frame_moved(original, old, new)
    if moved.array:
        Surroundings(original, old).check_shared_is_named()
        Surroundings(rewritten, new).check_size_unread()
        Surroundings(moved.module, moved.module.function(kernel)).check_room(declared_by(moved.array)[0].size)
    guarded = guarded_threads(moved.module.function(kernel), new)
    original = with_second_body(moved.module, moved.module.function(kernel), new)
    old = original.function(kernel)
    surroundings, before = Surroundings(rewritten, new), Surroundings(original, old)
    for old_callee, new_callee in surroundings.changed_callees(before):
        _prove_callee(old_callee, new_callee, Surroundings(original, old_callee).declared)
    check_directives(old, new, surroundings.sets_registers)
    if spills_to_shared(new) and not spills_to_shared(old):
        surroundings.check_size_unread()
        before.check_shared_is_named()
    if _code(old) == _code(new):
        surroundings.check_layout(before, None)
        return range(0)
    old_program = Program(old, before.declared)
    new_program = Program(new, surroundings.declared, old_program, surroundings.added_array(original))
    space = slot_space(new_program, reserved)
    check_skeleton(old_program, new_program, has_second_body=original is not moved.module)
    taken = _prove_body(old_program, new_program, space, guarded)
    surroundings.check_layout(before, new_program.slots)
    if new_program.slots and new_program.slots.name == ".extern":
        surroundings.check_size_unread("%dynamic_smem_size")
        surroundings.check_at_dynamic_base(new_program.slots)
        return taken
    if new_program.slots:
        surroundings.check_size_unread()
        before.check_shared_is_named()
        surroundings.check_room(len(space))
    return range(0)


def _prove_callee(old: Function, new: Function, declared: set[str]) -> None:
    """It keeps its header and gets no slots, so it does the same for every caller."""
    try:
        if not is_same(replace(old, body=[]), replace(new, body=[])):
            raise Unproved("its header differs")
        programs = Program(old, declared), Program(new, declared)
        check_skeleton(*programs, has_second_body=False)
        _prove_body(*programs, range(0))
    except Unproved as error:
        error.reason = f"{new.name}, which it uses, has changed: {error.reason}"
        raise


def _prove_body(original: Program, rewritten: Program, space: range, guarded: int | None = None) -> range:
    """They have the same skeleton. `guarded` is the size of the blocks that take the second body."""
    promote_slots(rewritten)
    flow = Flow(original.blocks)
    settled: dict[int, int] = {}
    before_dropping = None
    while True:
        terms = Terms()
        rounding = Rounding(terms, settled)
        runs = run_both(original, rewritten, flow, terms, rounding)
        offers = [taken for _, run in runs for taken in run.offers_taken]
        try:
            taken = check_slots(rewritten, [run for _, run in runs], terms, space, guarded)
            check_loads(runs, flow)
            for old_run, new_run in runs:
                check_effects(old_run, new_run, rewritten.names.cell_names)
                check_hints(old_run, new_run)
            check_asynchronous(runs, flow)
            check_one_way(offers)
            return taken
        except Unproved as error:
            # An open instruction may have become the twin of a strict one. Then try with that settled.
            known = settled.keys() | {id(offer.instruction) for _, offer in offers}
            twins = {id(o.instruction): o.way for o in rounding.shadowed if id(o.instruction) not in known}
            if twins:
                settled |= twins
            elif _drop_promises(runs, terms):
                before_dropping = before_dropping or (error, runs, terms)
            elif before_dropping and error.rewritten and ".nc" in error.rewritten.name:
                # The rewrite kept its `.nc`, so the retry's complaint is not about the fault.
                raise _blamed(*before_dropping) from None
            else:
                raise _blamed(error, runs, terms) from None


def _blamed(error: Unproved, runs: list[tuple[Run, Run]], terms: Terms) -> Unproved:
    error.original, error.rewritten = first_difference(runs, terms) or _around(error.rewritten, runs)
    return error


def _drop_promises(runs: list[tuple[Run, Run]], terms: Terms) -> bool:
    """Takes each read-only load of the original for a plain one, if a plain one there reads the same.

    A rewrite that has made it plain cannot tell the two apart. Returns whether there was any.
    """
    loads = [load for run, _ in runs for load in run.read_only if terms.find(*load.as_plain)]
    for load in loads:
        load.instruction.effect = Effect.LOAD
    return bool(loads)


def _around(new: Statement | None, runs: list[tuple[Run, Run]]) -> Pair:
    """An instruction that the original lacks, with the first of the original's block."""
    blocks = (
        old for old, run in runs if old.steps and any(s.instruction.statement is new for s in run.steps)
    )
    return next((old.steps[0].instruction.statement for old in blocks), None), new


def _kernel(module: Module, name: str, role: str) -> Function:
    found = [function for function in module.kernels if function.name == name]
    if len(found) != 1:
        raise Unproved(f"the {role} module has {len(found) or 'no'} kernels of that name")
    return found[0]


def _code(function: Function) -> list[str]:
    return [statement.text for statement in function.body if not is_spill_pragma(statement)]
