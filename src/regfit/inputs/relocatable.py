"""A program built with -rdc holds each kernel twice, before the link and after. Only the latter runs."""

from collections.abc import Sequence
from dataclasses import replace

from regfit.inputs.model import Build, Kernel


def merge_linked(builds: Sequence[Build]) -> list[Build]:
    """Drop the unlinked copies in one file, and give their counts and their PTX to the linked ones."""
    units = [build for build in builds if build.linkage == "relocatable"]
    if not units:
        return list(builds)
    final = {_key(build, k) for build in builds if build.linkage != "relocatable" for k in build.kernels}
    unlinked = {_key(unit, kernel): kernel for unit in units for kernel in unit.kernels}
    merged = []
    for build in builds:
        if build.linkage == "relocatable":
            left = tuple(kernel for kernel in build.kernels if _key(build, kernel) not in final)
            merged.append(replace(build, kernels=left))
        elif any(_key(build, kernel) in unlinked for kernel in build.kernels):
            merged.append(_linked(build, units, unlinked))
        else:
            merged.append(build)
    return merged


def _linked(build: Build, units: Sequence[Build], unlinked: dict[tuple[str | None, str], Kernel]) -> Build:
    own = {_key(build, kernel) for kernel in build.kernels}
    parts = [
        unit
        for unit in units
        if unit.arch == build.arch and (not unit.kernels or any(_key(unit, k) in own for k in unit.kernels))
    ]
    kernels = []
    for kernel in build.kernels:
        before = unlinked.get(_key(build, kernel))
        kernels.append(replace(kernel, registers_before_link=before.registers if before else None))
    return replace(
        build,
        kernels=tuple(kernels),
        linkage=build.linkage or "linked",
        ptx=build.ptx or tuple(ptx for unit in parts for ptx in unit.ptx),
    )


def _key(build: Build, kernel: Kernel) -> tuple[str | None, str]:
    return build.arch, kernel.name
