"""How much time `regfit nvcc` adds to one compile: `python -m benchmarks.launcher`. Needs no GPU.

Exits with 1 if it adds more than the target to a file with no rule, or to one whose result is cached.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from regfit.toolchain import find_tool

TARGET_SECONDS = 0.3
EXAMPLE = Path(__file__).parents[1] / "examples" / "cmake"
RULES = {
    "no regfit.toml": None,
    "no rule matches": '[[kernel]]\nmatch = "another"\nregisters = 64\n',
    "result cached": '[[kernel]]\nmatch = "relax"\nthreads = 256\nblocks = 3\nallow_spills = true\n',
}


def seconds(command: Sequence[str], folder: Path) -> tuple[float, float]:
    """On the clock, and of processor time."""
    environment = os.environ | {"REGFIT_CACHE_DIR": str(folder / "cache"), "REGFIT_STRICT": "1"}
    # An installed package has its bytecode, whatever this checkout has.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    start, used = time.perf_counter(), _processor_seconds()
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return time.perf_counter() - start, _processor_seconds() - used


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(nvcc: Sequence[str], folder: Path, repeats: int) -> tuple[float, float, float]:
    """nvcc's own time, and what the launcher adds on the clock and in processor time, by the best runs."""
    launched = [sys.executable, "-m", "regfit", "nvcc", *nvcc]
    seconds(launched, folder)  # fills the cache
    pairs = [(seconds(nvcc, folder), seconds(launched, folder)) for _ in range(repeats)]
    plain_clock, plain_processor = map(min, zip(*(plain for plain, _ in pairs), strict=True))
    our_clock, our_processor = map(min, zip(*(ours for _, ours in pairs), strict=True))
    return plain_clock, our_clock - plain_clock, our_processor - plain_processor


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    worst = 0.0
    print(f"{'case':<18}{'GPUs':>5}{'nvcc':>9}{'added':>9}{'added CPU':>11}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(EXAMPLE, Path(name, "example"), ignore=lambda *_: ["regfit.toml"]))
        for case, rules in RULES.items():
            if rules:
                (folder / "regfit.toml").write_text(rules)
            for gpus in ((90,), (80, 86, 90)):
                targets = [f"-gencode=arch=compute_{gpu},code=sm_{gpu}" for gpu in gpus]
                nvcc = [str(find_tool("nvcc").path), "-c", "relax.cu", "-MD", *targets]
                plain, added, processor = measure(nvcc, folder, repeats)
                print(f"{case:<18}{len(gpus):>5}{plain:>7.2f} s{added:>7.2f} s{processor:>9.2f} s")
                worst = max(worst, added)
    print(f"At most {worst:.2f} s was added; the target is {TARGET_SECONDS} s.")
    return int(worst > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
