"""A folder of built cubins and the manifest that lists them: all that timing needs from compiling."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.errors import BenchmarkError
from benchmarks.suite import select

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
    fitted: Variant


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
        (folder / FILE_NAME).write_text(json.dumps(asdict(self), indent=1))

    def select(self, pattern: str) -> list[BuiltKernel]:
        names = {kernel.name for kernel in select(pattern)}
        if chosen := [kernel for kernel in self.kernels if kernel.name in names]:
            return chosen
        raise BenchmarkError(f"no built kernel matches {pattern!r}")


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    try:
        document = json.loads(path.read_bytes())
        return Manifest(document["ptxas"], tuple(map(_kernel, document["kernels"])))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BenchmarkError(f"{path} is not a manifest written by --build-only: {error}") from error


def _kernel(fields: dict[str, Any]) -> BuiltKernel:
    return BuiltKernel(fields["name"], Variant(**fields["default"]), tuple(map(_budget, fields["budgets"])))


def _budget(fields: dict[str, Any]) -> BuiltBudget:
    baselines = tuple(Variant(**variant) for variant in fields["baselines"])
    return BuiltBudget(fields["budget"], baselines, fields["plain_cap_spills"], Variant(**fields["fitted"]))
