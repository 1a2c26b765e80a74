"""A folder of built cubins and the manifest that lists them: all that timing needs from compiling."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError
from benchmarks.suite import FULL_SUITE, select

FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class Variant:
    label: str
    """The knobs, or regfit's recipe."""
    cubin: str
    """Relative to the folder."""
    registers: int
    spill_store_bytes: int
    spill_load_bytes: int
    added_shared_bytes: int

    @property
    def spills(self) -> bool:
        """To local memory. What `enable_smem_spilling` moved shows as added shared memory."""
        return self.spill_store_bytes > 0 or self.spill_load_bytes > 0


@dataclass(frozen=True)
class BuiltBudget:
    budget: int
    baselines: tuple[Variant, ...]
    plain_cap_spills: bool
    fitted: Variant | None
    as_shipped: bool = False
    """The kernel spills with no cap at all, and `budget` is what its present occupancy allows."""
    why_no_baseline: str | None = None
    why_not_fitted: str | None = None


@dataclass(frozen=True)
class BuiltKernel:
    name: str
    default: Variant
    budgets: tuple[BuiltBudget, ...]


@dataclass(frozen=True)
class Manifest:
    ptxas: str
    kernels: tuple[BuiltKernel, ...]

    def write(self, folder: Path) -> None:
        # Imported late: reading a manifest needs no regfit.
        from regfit.files import write_atomically

        write_atomically(folder / FILE_NAME, json.dumps(asdict(self), indent=1).encode())

    def without(self, names: Collection[str]) -> "Manifest":
        return replace(self, kernels=tuple(kernel for kernel in self.kernels if kernel.name not in names))

    def including(self, kernel: BuiltKernel) -> "Manifest":
        return replace(self, kernels=(*self.without({kernel.name}).kernels, kernel))

    def select(self, pattern: str) -> list[BuiltKernel]:
        """In the suite's order."""
        built = {kernel.name: kernel for kernel in self.kernels}
        if chosen := [built[kernel.name] for kernel in select(pattern, FULL_SUITE) if kernel.name in built]:
            return chosen
        raise BenchmarkError(f"no built kernel matches {pattern!r}")


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    try:
        document = json.loads(path.read_bytes())
        return Manifest(document["ptxas"], tuple(map(_kernel, document["kernels"])))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BenchmarkError(f"{path} is not a manifest written by --build-only: {error}") from error


def manifest_to_extend(folder: Path, ptxas: str, rebuilt: Collection[str]) -> Manifest:
    """What `folder` holds. All of its kernels must come from one ptxas, for the table names one."""
    if not (folder / FILE_NAME).exists():
        return Manifest(ptxas, ())
    manifest = read_manifest(folder)
    if manifest.ptxas == ptxas:
        return manifest
    if manifest.without(rebuilt).kernels:
        raise BenchmarkError(
            f"{folder} was built with {manifest.ptxas}, not {ptxas}: build all of it again, or another folder"
        )
    return Manifest(ptxas, ())


def _kernel(fields: dict[str, Any]) -> BuiltKernel:
    return BuiltKernel(fields["name"], Variant(**fields["default"]), tuple(map(_budget, fields["budgets"])))


def _budget(fields: dict[str, Any]) -> BuiltBudget:
    baselines = tuple(Variant(**variant) for variant in fields["baselines"])
    fitted = fields["fitted"] and Variant(**fields["fitted"])
    return replace(BuiltBudget(**fields), baselines=baselines, fitted=fitted)
