"""A guess at a variant's running time, to choose among those that spill alike. It is never shown as one."""

from regfit.ptx.code import Code

MACHINE_INSTRUCTION_BYTES = 16
SHARED_ACCESS_COST = 2


def cost_of(code: Code, machine_code_bytes: int | None = None) -> float:
    """Instructions that are issued, each weighed by its loop depth.

    Where in the code ptxas added or saved instructions is not known, so those get the mean weight.
    """
    count = runs = extra = 0
    for block in code.flow.order:
        frequency = code.flow.frequency(block)
        for op in code.blocks[block]:
            count += 1
            runs += frequency
            if op.form.facts.space == "shared":
                extra += frequency * (SHARED_ACCESS_COST - 1)
    if machine_code_bytes is None:
        return runs + extra
    return runs * machine_code_bytes / MACHINE_INSTRUCTION_BYTES / max(count, 1) + extra
