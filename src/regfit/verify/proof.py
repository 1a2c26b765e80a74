"""The steps of the proof, in order."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from regfit.ptx.syntax import Function, Module
from regfit.verify.asynchronous import check_asynchronous
from regfit.verify.directives import check_directives
from regfit.verify.flow import Flow
from regfit.verify.fusion import check_fusion, check_rounding
from regfit.verify.induction import run_both
from regfit.verify.obligations import check_effects, check_hints, check_loads, check_skeleton
from regfit.verify.program import Program
from regfit.verify.slots import check_slots, promote_slots, slot_space
from regfit.verify.spelling import is_spill_pragma, spills_to_shared
from regfit.verify.surroundings import Surroundings, check_header, check_rest
from regfit.verify.terms import Terms
from regfit.verify.unproved import Unproved


def verify(original: Module, rewritten: Module, kernel: str, reserved: range | None = None) -> None:
    """Raises Unproved unless the kernel, with all that it uses, computes the same in both modules.

    `reserved` are the bytes of dynamic shared memory that each launch adds for slots, after its own.
    """
    try:
        _prove(original, rewritten, kernel, reserved)
    except Unproved as error:
        raise Unproved(f"cannot prove the rewrite of {kernel}: {error}") from None


def verify_module(
    original: Module, rewritten: Module, kernels: Collection[str], reserved: Mapping[str, range] | None = None
) -> None:
    """Proves each of the kernels, and that nothing else in the module has changed."""
    reserved = reserved or {}
    check_header(original, rewritten)
    for kernel in kernels:
        verify(original, rewritten, kernel, reserved.get(kernel))
    users = [rewritten.function(kernel) for kernel in kernels if kernel in reserved]
    added = [Surroundings(rewritten, function).added_array(original) for function in users]
    check_rest(original, replace(rewritten, items=[i for i in rewritten.items if i not in added]), kernels)


def _prove(original: Module, rewritten: Module, kernel: str, reserved: range | None) -> None:
    old, new = _kernel(original, kernel, "original"), _kernel(rewritten, kernel, "rewritten")
    check_header(original, rewritten)
    surroundings, before = Surroundings(rewritten, new), Surroundings(original, old)
    surroundings.check_same(before)
    check_directives(old, new, surroundings.sets_registers)
    if spills_to_shared(new) and not spills_to_shared(old):
        surroundings.check_size_unread()
        before.check_shared_is_named()
    if _code(old) == _code(new):
        return
    old_program = Program(old, before.declared)
    new_program = Program(new, surroundings.declared, old_program, surroundings.added_array(original))
    space = slot_space(new_program, reserved)
    _prove_body(old_program, new_program, space)
    if new_program.slots and new_program.slots.name == ".extern":
        surroundings.check_size_unread("%dynamic_smem_size")
        surroundings.check_at_dynamic_base(new_program.slots)
    elif new_program.slots:
        surroundings.check_size_unread()
        before.check_shared_is_named()
        surroundings.check_room(len(space))


def _prove_body(original: Program, rewritten: Program, space: range) -> None:
    check_skeleton(original, rewritten)
    promote_slots(rewritten)
    flow, terms = Flow(original.blocks), Terms()
    runs = run_both(original, rewritten, flow, terms)
    check_slots(rewritten, [run for _, run in runs], terms, space)
    check_loads(runs, flow)
    for old_run, new_run in runs:
        check_effects(old_run, new_run, rewritten.names.cell_names)
        check_hints(old_run, new_run)
    check_asynchronous(runs, flow)
    check_fusion(runs)
    check_rounding(runs)


def _kernel(module: Module, name: str, role: str) -> Function:
    found = [function for function in module.kernels if function.name == name]
    if len(found) != 1:
        raise Unproved(f"the {role} module has {len(found) or 'no'} kernels of that name")
    return found[0]


def _code(function: Function) -> list[str]:
    return [statement.text for statement in function.body if not is_spill_pragma(statement)]
