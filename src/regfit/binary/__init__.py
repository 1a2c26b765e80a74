"""Read cubins and the files that contain them; SASS liveness and line tables."""

from regfit.binary.cubin import kernel_code, read_cubin
from regfit.binary.listing import Instruction, Listing, Place, Value

__all__ = ["Instruction", "Listing", "Place", "Value", "kernel_code", "read_cubin"]
