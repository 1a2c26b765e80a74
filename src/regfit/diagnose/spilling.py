"""Tell spills from the other things that ptxas counts with them."""

from regfit.inputs import Kernel

_ALLOCATION_UNIT = 8


def own_spill_bytes(kernel: Kernel) -> int:
    return (kernel.spill_store_bytes or 0) + (kernel.spill_load_bytes or 0)


def callee_spill_bytes(kernel: Kernel) -> int:
    """A callee saves its caller's registers whatever room it has, and ptxas calls those spills too.

    So its figure counts only where the kernel has used up its cap.
    """
    if kernel.registers <= (kernel.recorded_cap or 255) - _ALLOCATION_UNIT:
        return 0
    return sum((each.spill_store_bytes or 0) + (each.spill_load_bytes or 0) for each in kernel.callees)


def spill_bytes(kernel: Kernel) -> int:
    """Stores and loads, to local memory, for want of registers."""
    return own_spill_bytes(kernel) + callee_spill_bytes(kernel)


def frame_bytes(kernel: Kernel) -> int:
    """The largest figure that is known for the kernel's local memory."""
    known = (kernel.stack_bytes, kernel.cumulative_stack_bytes, kernel.local_bytes)
    return max(size or 0 for size in (*known, *(callee.stack_bytes for callee in kernel.callees)))
