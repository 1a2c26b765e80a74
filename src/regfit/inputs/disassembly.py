"""A build's machine code."""

from collections.abc import Iterable, Iterator

from regfit.binary.listing import Listing, read_listings
from regfit.inputs.model import Build
from regfit.toolchain import find_tool


def listings(build: Build, names: Iterable[str] | None = None) -> Iterator[Listing]:
    """The listings of these kernels or callee symbols, or else of every kernel, in the cubin's order."""
    wanted = {kernel.name for kernel in build.kernels} if names is None else set(names)
    if build.read_cubin and wanted:
        yield from read_listings(find_tool("nvdisasm"), build.read_cubin(), wanted)
