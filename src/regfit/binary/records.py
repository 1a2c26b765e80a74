"""What a cubin records about its functions."""

from typing import Literal

CalleeKind = Literal["device", "helper", "system", "undefined"]
"""The user's function, one of ptxas's own (division, square root), the driver's (printf), or unlinked."""
