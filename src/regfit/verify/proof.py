"""The steps of the proof, in order."""

from collections.abc import Collection

from regfit.ptx.syntax import Function, Module
from regfit.verify.asynchronous import check_asynchronous
from regfit.verify.directives import check_directives
from regfit.verify.flow import Flow
from regfit.verify.fusion import check_fusion
from regfit.verify.induction import run_both
from regfit.verify.obligations import check_effects, check_loads, check_skeleton
from regfit.verify.program import Program
from regfit.verify.slots import added_bytes, check_slots, promote_slots
from regfit.verify.spelling import is_spill_pragma, spills_to_shared
from regfit.verify.surroundings import Surroundings, check_header, check_rest
from regfit.verify.terms import Terms
from regfit.verify.unproved import Unproved


def verify(original: Module, rewritten: Module, kernel: str) -> None:
    """Raises Unproved unless the kernel, with all that it uses, computes the same in both modules."""
    try:
        _prove(original, rewritten, kernel)
    except Unproved as error:
        raise Unproved(f"cannot prove the rewrite of {kernel}: {error}") from None


def verify_module(original: Module, rewritten: Module, kernels: Collection[str]) -> None:
    """Proves each of the kernels, and that nothing else in the module has changed."""
    check_header(original, rewritten)
    check_rest(original, rewritten, kernels)
    for kernel in kernels:
        verify(original, rewritten, kernel)


def _prove(original: Module, rewritten: Module, kernel: str) -> None:
    old, new = _kernel(original, kernel, "original"), _kernel(rewritten, kernel, "rewritten")
    check_header(original, rewritten)
    surroundings = Surroundings(rewritten, new)
    surroundings.check_same(Surroundings(original, old))
    check_directives(old, new, surroundings.sets_registers)
    added = 0 if _code(old) == _code(new) else _prove_body(old, new)
    if added or (spills_to_shared(new) and not spills_to_shared(old)):
        surroundings.check_room(added)


def _prove_body(old: Function, new: Function) -> int:
    """Returns the bytes of shared memory that the rewrite adds."""
    original = Program(old)
    rewritten = Program(new, original)
    check_skeleton(original, rewritten)
    promote_slots(rewritten)
    flow, terms = Flow(original.blocks), Terms()
    runs = run_both(original, rewritten, flow, terms)
    check_slots(rewritten, [run for _, run in runs], terms)
    check_loads(runs, flow)
    for old_run, new_run in runs:
        check_effects(old_run, new_run, rewritten.names.cell_names)
    check_asynchronous(runs, flow)
    check_fusion(runs)
    return added_bytes(rewritten)


def _kernel(module: Module, name: str, role: str) -> Function:
    found = [function for function in module.kernels if function.name == name]
    if len(found) != 1:
        raise Unproved(f"the {role} module has {len(found) or 'no'} kernels of that name")
    return found[0]


def _code(function: Function) -> list[str]:
    return [statement.text for statement in function.body if not is_spill_pragma(statement)]
