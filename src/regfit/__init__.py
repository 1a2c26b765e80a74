"""Put a CUDA kernel's registers under your control.

The names in `__all__` are the public API. Everything in the subpackages may change from one release to the
next. Each name is imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from regfit.errors import InputError, RegfitError, ToolError

if TYPE_CHECKING:
    from regfit.diagnose.finding import Finding

__all__ = [
    "Finding",
    "InputError",
    "RegfitError",
    "ToolError",
]

_HOMES = {
    "Finding": "regfit.diagnose.finding",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'regfit' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
