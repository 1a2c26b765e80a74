"""Hold a variant's cubin against the original's. The proof is about PTX; ptxas, the linker and the driver
act on the result."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from regfit.binary import kernel_code
from regfit.binary.cubin import function_code, interface_of
from regfit.hardware import REGISTER_STEP, cap_for_bounds
from regfit.ptx.syntax import Module
from regfit.rewrite.demote import SLOT_ALIGNMENT
from regfit.rewrite.shared_rows import KEPT_ALIGNMENT
from regfit.rewrite.spill_pragma import AddSpillPragma
from regfit.search.assembler import Assembler
from regfit.search.figures import Figures, figures_of
from regfit.search.goal import Goal
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.search.original import Hazard, wait_hazard
from regfit.search.recipe import Recipe
from regfit.search.tracing import code_digest
from regfit.toolchain import Assembly, AssemblyError, demangle
from regfit.verify import Unproved
from regfit.wording import listed, short_name


class Variant(NamedTuple):
    kernel: IsolatedKernel
    goal: Goal
    recipe: Recipe

    def figures(self, assembly: Assembly) -> Figures:
        return figures_of(assembly, self.kernel, self.goal, self.recipe.dynamic_bytes)

    def hazard(self, assembly: Assembly) -> Hazard | None:
        """`assembly` is of the variant alone."""
        return launch_hazard(self, assembly) or code_hazard(self.kernel, self.recipe, assembly.cubin)


def code_hazard(kernel: IsolatedKernel, recipe: Recipe, cubin: bytes) -> Hazard | None:
    """The slow part: the proof, and the machine code of the variant alone."""
    try:
        kernel.variants.prove(recipe)
    except Unproved as error:
        return Hazard("proof", str(error))
    return _machine_hazard(kernel, kernel.variants.module(recipe), recipe, cubin)


def _machine_hazard(kernel: IsolatedKernel, module: Module, recipe: Recipe, cubin: bytes) -> Hazard | None:
    original = kernel.original_code
    return original.hazard(module, recipe, cubin) if original else wait_hazard(cubin, kernel.name)


def launch_hazard(variant: Variant, assembly: Assembly) -> Hazard | None:
    """The part that is quick to check."""
    figures = variant.figures(assembly)
    reasons = (*_shared_faults(variant, figures), *_launch_faults(variant, figures, assembly))
    return Hazard("launch", reasons[0]) if reasons else None


def _shared_faults(variant: Variant, figures: Figures) -> Iterator[str]:
    """Only ptxas's result tells: it pads variables, and its own spilling heeds none of our limits."""
    kernel, goal, recipe = variant
    added = figures.shared_bytes - kernel.own_shared_bytes
    room = SLOT_ALIGNMENT if recipe.reserved else goal.room
    if added > room and not goal.trusts_pragma:
        yield f"it adds {added:,} bytes of shared memory, where there is room for {room:,}"
    # ptxas's own spills go behind all variables, and the rounding for a dynamic array too.
    is_behind = recipe.uses(AddSpillPragma) or recipe.reserved
    moves = kernel.needs.uses_dynamic_shared or (kernel.needs.uses_shared and not is_behind)
    if moves and added % KEPT_ALIGNMENT:
        yield f"it moves the kernel's shared memory by {added:,} bytes, which changes its alignment"


def _launch_faults(variant: Variant, figures: Figures, assembly: Assembly) -> Iterator[str]:
    kernel, goal, recipe = variant
    if not isinstance(kernel.original, Assembly):
        return
    before = figures_of(kernel.original, kernel, goal)
    old, new = (interface_of(build.cubin, kernel.name) for build in (kernel.original, assembly))
    for what, was, now in zip(old._fields, old, new, strict=True):
        if was != now:
            yield f"it changes the {what.replace('_', ' ')}"
    registers, had = figures.linked_registers, before.linked_registers
    if registers > max(had, cap_for_bounds(goal.arch, goal.largest_block, 1)):
        yield f"with {registers} registers, a block of {goal.largest_block} threads would no longer launch"
    limit = kernel.variants.module(recipe).function(kernel.name).most_threads
    if limit and limit < goal.largest_block:
        yield f"it refuses blocks of more than {limit} threads, where {goal.largest_block} must launch"
    if kernel.sets_own_count and figures.registers != before.registers:
        yield "it changes the register count of a kernel that uses setmaxnreg"
    has_fewer = (figures.blocks_per_sm or 0) < (before.blocks_per_sm or 0)
    if kernel.needs.syncs_grid and (has_fewer or -(-registers // REGISTER_STEP) > -(-had // REGISTER_STEP)):
        yield "fewer blocks may be resident, and a cooperative launch needs all of its blocks to be"


def module_hazards(
    module: Module, fitted: Module, assembler: Assembler, variants: Mapping[str, Variant], assembly: Assembly
) -> dict[str, Hazard]:
    """For variants that are safe alone, once they stand in the whole module, which gives `assembly`."""
    for kernel, _, recipe in variants.values():
        module = kernel.variants.graft(recipe.reference, module)
    first = next(iter(variants.values())).kernel
    try:
        before = first.original if len(module.kernels) == 1 else assembler(module.text)
    except AssemblyError as error:
        before = error
    if isinstance(before, AssemblyError):  # nothing ran before
        return {name: found for name in variants if (found := wait_hazard(assembly.cubin, name))}
    hazards: dict[str, Hazard] = {}
    for name, variant in variants.items():
        if found := _hazard_in_module(variant, (module, before.cubin), (fitted, assembly.cubin)):
            hazards[name] = found
        if variant.recipe != variant.kernel.reference and (found := launch_hazard(variant, assembly)):
            hazards[name] = found
    return hazards or _side_effects(variants, before, assembly)


def _hazard_in_module(
    variant: Variant, old: tuple[Module, bytes], new: tuple[Module, bytes]
) -> Hazard | None:
    """ptxas can make other code of a kernel in its module than of the kernel alone."""
    kernel, (module, before), (fitted, after) = variant.kernel, old, new
    if code_digest(before, kernel.name) == code_digest(after, kernel.name):
        return wait_hazard(after, kernel.name) if kernel.reference.passes else None
    if found := _machine_hazard(kernel, fitted, variant.recipe, after):
        return found
    found = _machine_hazard(kernel, module, Recipe(), before)
    return found if found and found.kind != "wait" else None


def _side_effects(variants: Mapping[str, Variant], before: Assembly, after: Assembly) -> dict[str, Hazard]:
    """A flag, or a change to a callee, reaches beyond its kernel."""
    old, new = function_code(before.cubin), function_code(after.cubin)
    exported = [f.name for v in variants.values() for f in v.kernel.needs.functions[1:] if f.linkage]
    changed = [
        name
        for name in (*(kernel_code(before.cubin).keys() - variants.keys()), *exported)
        if old.get(name) != new.get(name) or _resources(before, name) != _resources(after, name)
    ]
    if not changed:
        return {}
    names = sorted(map(short_name, demangle(changed).values()))
    suspects = [name for name, variant in variants.items() if variant.recipe.reaches_beyond_kernel]
    reason = f"it would change the code of {listed(names)}"
    return dict.fromkeys(suspects or variants, Hazard("module", reason))


def _resources(assembly: Assembly, name: str) -> tuple[int, ...]:
    usage = assembly.kernels.get(name)
    return (usage.registers, usage.shared_bytes, usage.stack_bytes) if usage else ()
