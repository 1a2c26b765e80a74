"""A throwaway folder and Python environment, in which other projects' packages become PTX."""

import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.suite import ARCH
from regfit.toolchain import find_tool

# lbmpy's expressions follow the order of Python's sets: its k17 kernel takes 144 or 152 registers, by seed.
_HASH_SEED = "1"


class Workshop:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def python(self) -> Path:
        self.run(sys.executable, "-m", "venv", "venv")
        return self.folder / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"

    def pip(self, *arguments: str) -> None:
        self.run(self.python, "-m", "pip", *arguments)

    def download(self, requirement: str, *options: str) -> Path:
        """The package's one file, without its dependencies."""
        self.pip("download", "--no-deps", "--dest", requirement, *options, requirement)
        (file,) = (self.folder / requirement).iterdir()
        return file

    def emit(self, script: str, *arguments: str) -> Path:
        """Run one of the scripts beside this file, and save the source that it prints."""
        source = self.folder / "emitted.cu"
        # Caches stay out of the user's home.
        caches = dict.fromkeys(("PYSTENCILS_CACHE_DIR", "TRITON_CACHE_DIR"), str(self.folder / "cache"))
        command: tuple[str | Path, ...] = (self.python, "-P", Path(__file__).with_name(script), *arguments)
        source.write_text(self.run(*command, PYTHONHASHSEED=_HASH_SEED, **caches))
        return source

    def compile(self, source: Path, *flags: str) -> str:
        self.run(find_tool("nvcc").path, f"-arch={ARCH}", "-ptx", *flags, source, "-o", "compiled.ptx")
        return (self.folder / "compiled.ptx").read_text()

    def run(self, *command: str | Path, **variables: str) -> str:
        result = subprocess.run(
            command, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True
        )
        if result.returncode:
            raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{result.stderr.strip()}")
        return result.stdout
