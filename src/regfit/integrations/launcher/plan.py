"""What nvcc would do with a command line, as its `--dryrun` tells."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# nvcc echoes these among its profile's settings, but in quotes, and reads them from the environment anyway.
_USERS_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_SETTING = re.compile(r"([A-Za-z_]\w*)=(.*)")
_TOOL = re.compile(r'"?(?:[^"]*/)?(cicc|ptxas|fatbinary|nvlink)"? ')
_SOURCE = re.compile(r'--orig_src_path_name "([^"]*)"')
_PTX_INPUT = re.compile(r'"([^"]*\.ptx)"\s+-o ')
_DEPENDENCY_FILE = "-- Filter Dependencies -- > "


@dataclass(frozen=True)
class Plan:
    settings: dict[str, str]
    """The environment that nvcc's profile makes."""
    steps: tuple[str, ...]
    remarks: tuple[str, ...]
    """What nvcc says of the command line."""

    def runs(self, tool: str) -> list[str]:
        return [step for step in self.steps if (found := _TOOL.match(step)) and found[1] == tool]

    @property
    def sources(self) -> list[Path]:
        """CUDA files, and PTX files that are the user's own."""
        compiled = self.runs("cicc")
        names = [name for step in compiled for name in _SOURCE.findall(step)]
        assembled = (name for step in self.runs("ptxas") for name in _PTX_INPUT.findall(step))
        names += [name for name in assembled if not any(f'"{name}"' in step for step in compiled)]
        return [Path(name) for name in dict.fromkeys(names)]

    @property
    def dependency_files(self) -> list[Path]:
        named = (step for step in self.steps if step.startswith(_DEPENDENCY_FILE))
        return [Path(step.removeprefix(_DEPENDENCY_FILE)) for step in named]

    @property
    def overlooked_libraries(self) -> Path | None:
        """The folder that a link needs and nvcc misses: its wheel has `lib`, but it looks in `lib64`."""
        top = Path(self.settings.get("TOP", os.devnull))
        links = any(" -lcudadevrt" in step for step in self.steps)
        missed = (top / "lib" / "libcudadevrt.a").exists() and not (top / "lib64").exists()
        return top / "lib" if links and missed else None

    @property
    def optimises_at_link(self) -> bool:
        compiles = any(re.search(r" -(olto|lto) ", step) for step in self.runs("cicc"))
        return compiles or any(" -dlto " in step for step in self.runs("nvlink"))

    @property
    def assembles(self) -> bool:
        """To check PTX that it only embeds, nvcc runs ptxas with a virtual architecture."""
        return any(" -arch=sm_" in step for step in self.runs("ptxas"))

    @property
    def embeds_only_ptx(self) -> bool:
        return bool(self.runs("cicc") and self.runs("fatbinary") and not self.assembles)


def plan_of(nvcc: str, arguments: Sequence[str]) -> Plan | None:
    """None if nvcc rejects the command line, which it had best say itself."""
    command = [nvcc, "--dryrun", *arguments]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode:
        return None
    settings, steps = {}, []
    lines = os.fsdecode(result.stderr).split("\n")
    for line in lines:
        if not line.startswith("#$ "):
            continue
        if not (setting := _SETTING.fullmatch(line[3:])):
            steps.append(line[3:])
        elif setting[1] not in _USERS_VARIABLES:
            settings[setting[1]] = setting[2]
    return Plan(settings, tuple(steps), tuple(line for line in lines if line.startswith("nvcc ")))
