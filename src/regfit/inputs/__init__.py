"""Turn whatever the user has, from source to a pasted log, into builds and their kernels."""

from regfit.inputs.disassembly import listings
from regfit.inputs.loading import load
from regfit.inputs.model import Build, Callee, Failure, Kernel, Loaded, Options, Ptx
from regfit.inputs.sources import rebuild, rebuild_ptx

__all__ = [
    "Build",
    "Callee",
    "Failure",
    "Kernel",
    "Loaded",
    "Options",
    "Ptx",
    "listings",
    "load",
    "rebuild",
    "rebuild_ptx",
]
