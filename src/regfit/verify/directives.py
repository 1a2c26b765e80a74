"""The kernel's header: what may change in it, and how far."""

from math import ceil, prod

from regfit.ptx.syntax import Function
from regfit.verify.spelling import is_spill_pragma, spelling, tokens
from regfit.verify.unproved import Unproved

_ADJUSTABLE = (".maxnreg", ".minnctapersm", ".maxntid")


def check_directives(original: Function, rewritten: Function, sets_registers: bool) -> None:
    """`sets_registers` says whether the kernel or a callee uses `setmaxnreg`."""
    if tokens(original.signature) != tokens(rewritten.signature):
        raise Unproved("its linkage or its parameters have changed")
    if changed := set(_fixed(original)) ^ set(_fixed(rewritten)):
        raise Unproved(f"the directive `{min(changed)}` may be neither added nor removed")
    if _fixed(original) != _fixed(rewritten):
        raise Unproved("its directives are in another order")
    old, new = _adjustable(original), _adjustable(rewritten)
    if old == new:
        return
    if sets_registers:
        raise Unproved("it uses setmaxnreg, so the directives that decide its register count must stay")
    if any(not numbers or min(numbers) < 1 for numbers in new.values()):
        raise Unproved("a directive needs a positive number")
    if ".maxntid" in old and (".maxntid" not in new or prod(new[".maxntid"]) > prod(old[".maxntid"])):
        raise Unproved(".maxntid admits larger blocks than the original's")
    if ".maxntid" in new and rewritten.directive(".reqntid"):
        raise Unproved(".maxntid conflicts with .reqntid")
    threads = rewritten.most_threads
    if threads and ".maxnreg" in new and new[".maxnreg"][0] > _most_registers(threads):
        raise Unproved(f"with .maxnreg {new['.maxnreg'][0]}, a block of {threads} threads may fail to launch")


def _most_registers(threads: int) -> int:
    """Warps are dealt to four partitions of 512 registers a lane, and take them eight at a time."""
    warps_in_partition = ceil(threads / 32 / 4)
    return 512 // warps_in_partition // 8 * 8


def _fixed(function: Function) -> list[str]:
    return [spelling(s) for s in function.directives if s.name not in _ADJUSTABLE and not is_spill_pragma(s)]


def _adjustable(function: Function) -> dict[str, tuple[int, ...]]:
    try:
        return {name: found for name in _ADJUSTABLE if (found := function.directive(name)) is not None}
    except ValueError as error:
        raise Unproved("a directive's number cannot be read") from error
