"""Find one of NVIDIA's tools: where the user points, else in their toolkit, else in NVIDIA's wheels."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from regfit.errors import ToolError
from regfit.toolchain.process import last_words, run_tool

Origin = Literal["option", "toolkit", "wheel"]

DEFAULT_TOOLKIT = Path("/usr/local/cuda")
_ROOT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_TOOLS = ("nvcc", "ptxas", "nvlink", "nvdisasm", "cuobjdump", "fatbinary")
_VERSION_TIMEOUT = 30.0
_ORIGINS = {"option": "as requested", "toolkit": "from your CUDA toolkit", "wheel": "from NVIDIA's wheel"}


@dataclass(frozen=True)
class Tool:
    name: str
    path: Path
    version: tuple[int, ...]
    origin: Origin

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))

    def identity(self) -> str:
        """Text for a cache key, which changes when the file does, or the tool behind a wrapper script."""
        try:
            status = self.path.stat()
        except OSError as error:
            raise ToolError(f"{self.path} cannot be run: {error.strerror}") from None
        return f"{self.path} {self.version_text} {status.st_size} {status.st_mtime_ns}"

    def __str__(self) -> str:
        return f"{self.name} {self.version_text} ({self.path}, {_ORIGINS[self.origin]})"


def find_tool(name: str, override: Path | None = None) -> Tool:
    """Find `name` and ask it for its version. A broken tool is an error, never a reason to use another."""
    origin: Origin
    if override is not None:
        path, origin = _requested(name, Path(override)), "option"
    else:
        found = _in_toolkit(name) or _in_wheels(name)
        if found is None:
            option = ", or name one with --ptxas" if name == "ptxas" else ""
            raise ToolError(
                f"{name} was not found. Put a CUDA toolkit on PATH, or get NVIDIA's wheels "
                f'with `pip install ".[toolkit]"` in the regfit checkout{option}'
            )
        path = Path(found).absolute()
        origin = "wheel" if {"site-packages", "dist-packages"} & set(path.resolve().parts) else "toolkit"
    return Tool(name, path, _version(name, path), origin)


def _requested(name: str, path: Path) -> Path:
    if path.is_dir():
        raise ToolError(f"{path} is a folder; name the {name} program itself")
    if path.exists():
        return path.absolute()
    if on_path := shutil.which(path):
        return Path(on_path).absolute()
    raise ToolError(f"{path} does not exist, so it cannot be used as {name}")


def _in_toolkit(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, _toolkit_folders())))


def _toolkit_folders() -> Iterator[Path]:
    if nvcc := shutil.which("nvcc"):  # often the only tool that is linked into PATH
        yield Path(nvcc).resolve().parent
    for variable in _ROOT_VARIABLES:
        if root := os.environ.get(variable):
            yield Path(root, "bin")
    yield DEFAULT_TOOLKIT / "bin"


def _in_wheels(name: str) -> str | None:
    # Slow to import, and it prefers wheels to toolkits, so it is asked last.
    from cuda import pathfinder  # type: ignore[import-untyped, unused-ignore]

    if name not in pathfinder.SUPPORTED_BINARY_UTILITIES:
        return None
    found: str | None = pathfinder.find_nvidia_binary_utility(name)
    return found


def _version(name: str, path: Path) -> tuple[int, ...]:
    result = run_tool([path, "--version"], timeout=_VERSION_TIMEOUT)
    text = result.stdout + result.stderr
    match = re.search(r"\bV(\d+(?:\.\d+)+)", text) or re.search(r"\brelease (\d+\.\d+)", text)
    if result.returncode or not match:
        raise ToolError(f"{path} is not a working {name}: --version gave no CUDA release{last_words(result)}")
    calls_itself = text.partition(":")[0]
    if calls_itself in _TOOLS and calls_itself != name:
        raise ToolError(f"{path} is {calls_itself}, not {name}")
    return tuple(map(int, match[1].split(".")))
