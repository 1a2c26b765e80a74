"""Run regfit's demoted variants of the suite under compute-sanitizer's memcheck and racecheck."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.errors import BenchmarkError, exit_on_error
from benchmarks.manifest import BuiltKernel, Variant, read_manifest
from benchmarks.options import Built, Kernels, Only, built_folder
from benchmarks.suite import FULL_SUITE

TOOLS = ("memcheck", "racecheck")


def main(
    kernels: Kernels = None,
    only: Only = "*",
    built: Built = None,
    launch: Annotated[bool, typer.Option(hidden=True, help="Be the program that is sanitized.")] = False,
) -> None:
    """Exits with 1 if a tool finds a fault, or an output differs from the original's."""
    with exit_on_error():
        sanitizer = shutil.which("compute-sanitizer")
        if not sanitizer:
            raise BenchmarkError("compute-sanitizer is not on PATH; it comes with the CUDA toolkit")
        with built_folder(built, kernels, only) as folder:
            chosen = [kernel for kernel in read_manifest(folder).select(only) if demoted(kernel)]
            if not chosen:
                raise BenchmarkError(
                    "none of regfit's variants adds shared memory: there is nothing to check"
                )
            passed = _launch(chosen, folder) if launch else _sanitize(sanitizer, chosen, folder, only)
    sys.exit(0 if passed else 1)


def demoted(kernel: BuiltKernel) -> list[Variant]:
    return [built.fitted for built in kernel.budgets if built.fitted and built.fitted.added_shared_bytes]


def _sanitize(sanitizer: str, kernels: list[BuiltKernel], folder: Path, only: str) -> bool:
    program = [sys.executable, "-m", "benchmarks.sanitize", "--launch", f"--built={folder}", f"--only={only}"]
    count = sum(len(demoted(kernel)) for kernel in kernels)
    statuses = []
    for tool in TOOLS:
        statuses.append(
            subprocess.run([sanitizer, "--tool", tool, "--error-exitcode", "1", *program]).returncode
        )
        verdict = "FAILED" if statuses[-1] else "clean"
        print(f"{tool}: {verdict} ({count} variants of {len(kernels)} kernels)", flush=True)
    return not any(statuses)


def _launch(kernels: list[BuiltKernel], folder: Path) -> bool:
    # Imported late: only the sanitized process touches the GPU.
    from benchmarks.harness import Harness

    verdicts = []
    for kernel in kernels:
        original = (folder / kernel.default.cubin).read_bytes()
        harness = Harness(FULL_SUITE[kernel.name], original, small=True)
        for variant in demoted(kernel):
            verdicts.append(harness.matches(variant.cubin, (folder / variant.cubin).read_bytes()))
            print(f"{variant.cubin}: {'matches' if verdicts[-1] else 'DIFFERS'}", flush=True)
    return all(verdicts)


if __name__ == "__main__":
    typer.run(main)
