"""A throwaway folder and Python environment, in which other projects' packages become PTX."""

import subprocess
import sys
from functools import cached_property
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.suite import ARCH
from regfit.toolchain import find_tool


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
        source.write_text(self.run(self.python, "-P", Path(__file__).with_name(script), *arguments))
        return source

    def compile(self, source: Path, *flags: str) -> str:
        self.run(find_tool("nvcc").path, f"-arch={ARCH}", "-ptx", *flags, source, "-o", "compiled.ptx")
        return (self.folder / "compiled.ptx").read_text()

    def run(self, *command: str | Path) -> str:
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if result.returncode:
            raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{result.stderr.strip()}")
        return result.stdout
