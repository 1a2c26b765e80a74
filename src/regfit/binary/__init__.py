"""Read cubins and the files that contain them; SASS liveness and line tables."""

from regfit.binary.cubin import kernel_code

__all__ = ["kernel_code"]
