"""How long `fit` and the PTX reader take, and how much memory. No GPU is needed.

Each measurement runs in a process of its own, with the cache off.
"""

import os
import random
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import typer

import regfit
from benchmarks.errors import exit_on_error
from regfit.ptx.reader import read_module
from regfit.toolchain import find_tool

BLOCK_LENGTHS = (1000, 2500, 5000, 10_000)
LARGE_FILE_BYTES = 12 * 10**6
HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"


class Cost(NamedTuple):
    seconds: float
    own_cpu: float
    tools_cpu: float
    megabytes: float

    def __str__(self) -> str:
        share = self.tools_cpu / (self.own_cpu + self.tools_cpu)
        times = " | ".join(f"{seconds:.1f}" for seconds in (self.seconds, self.own_cpu, self.tools_cpu))
        return f"{times} | {share:.0%} | {self.megabytes:.0f}"


def long_block(name: str, length: int, live: int = 90) -> str:
    """A kernel of one block, in which about `live` values are wanted at any time."""
    chance = random.Random(length)
    window = list(range(live))
    body = [f"ld.global.f32 %f{n}, [%rd1+{512 * n}];" for n in window]
    for made in range(live, length - live):
        used = window.pop(chance.randrange(live // 4))
        body.append(
            f"fma.rn.f32 %f{made}, %f{used}, %f{chance.choice(window)}, %f{chance.choice(window[-8:])};"
        )
        window.append(made)
    body += [f"st.global.f32 [%rd1+{512 * row}], %f{n};" for row, n in enumerate(window)]
    start = [".reg .b32 %r;", ".reg .b64 %rd<2>;", f".reg .f32 %f<{length}>;", "ld.param.u64 %rd0, [data];"]
    lines = [*start, "mov.u32 %r, %tid.x;", "mad.wide.u32 %rd1, %r, 4, %rd0;", *body, "ret;"]
    return f".visible .entry {name}(.param .u64 data)\n{{\n\t" + "\n\t".join(lines) + "\n}\n"


def main(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Real one-kernel PTX files to fit as well.")
    ] = None,
) -> None:
    os.environ["REGFIT_NO_CACHE"] = "1"
    with exit_on_error(regfit.RegfitError), TemporaryDirectory() as scratch:
        print("| Job | Seconds | CPU in regfit | CPU in ptxas | ptxas's share | Peak MB |")
        print("|---|--:|--:|--:|--:|--:|")
        for path in files or ():
            count = sum(1 for _ in read_module(path).kernels[0].instructions())
            _report(f"fit {path.stem}, {count:,} instructions", partial(_fit, path, None))
        path = Path(scratch, "kernel.ptx")
        for length in BLOCK_LENGTHS:
            path.write_text(HEADER + long_block("k0", length))
            _report(f"fit one block of {length:,}", partial(_fit, path, None))
        copies = LARGE_FILE_BYTES // len(long_block("k0", 1000)) + 1
        path.write_text(HEADER + "".join(long_block(f"k{n}", 1000) for n in range(copies)))
        megabytes = path.stat().st_size / 1e6
        reading = _report(f"read {megabytes:.0f} MB", partial(_read, path))
        _report(f"fit one of its {copies} kernels", partial(_fit, path, "k0"))
        print(f"\nReading runs at {megabytes / reading.seconds:.1f} MB/s.")
        print(f"{os.cpu_count()} cores; ptxas {find_tool('ptxas').version_text}.")


def _fit(path: Path, kernel: str | None) -> None:
    regfit.fit(path, kernel=kernel, threads=128, blocks=8, arch="sm_90")


def _read(path: Path) -> None:
    read_module(path)


def _report(label: str, job: Callable[[], None]) -> Cost:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        cost = process.submit(_measure, job).result()
    print(f"| {label} | {cost} |", flush=True)
    return cost


def _measure(job: Callable[[], None]) -> Cost:
    start, cpu = time.perf_counter(), time.process_time()
    job()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    own, tools = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return Cost(seconds, cpu, tools.ru_utime + tools.ru_stime, max(own.ru_maxrss, tools.ru_maxrss) / 1024)


if __name__ == "__main__":
    typer.run(main)
