"""Spell out `-arch=native`. To find the GPUs, nvcc would put its own ptxas ahead of the stand-in."""

import re
import sys
from collections.abc import Sequence

from regfit.integrations.launcher.plan import Plan, plan_of

_OPTIONS = ("-arch", "--gpu-architecture")
_TARGET = re.compile(r"-arch[= ]\w+|kind=\w+,sm=\w+|profile=\w+")


def without_native(nvcc: str, arguments: Sequence[str], plan: Plan) -> list[str]:
    """Arguments for which nvcc plans the same code. They stay as they are if there are none such."""
    if (place := _find_native(arguments)) is None:
        return list(arguments)
    named = set(re.findall(r"\bsm_(\w+)", " ".join(word for word in arguments if "code=" in word)))
    gpus = [gpu for gpu in re.findall(r" -arch=sm_(\w+)", " ".join(plan.runs("ptxas"))) if gpu not in named]
    # The second is nvcc's choice where it finds no GPU.
    for spelling in ("-gencode=arch=compute_{0},code=sm_{0}", "-arch=sm_{0}"):
        spelled = [*arguments[: place.start], *map(spelling.format, gpus), *arguments[place.stop :]]
        if (other := plan_of(nvcc, spelled)) and _targets(other) == _targets(plan):
            sys.stderr.writelines(f"{line}\n" for line in plan.remarks if line not in other.remarks)
            return spelled
    return list(arguments)


def _find_native(arguments: Sequence[str]) -> range | None:
    for position, word in enumerate(arguments):
        name, _, value = word.partition("=")
        if name in _OPTIONS and value == "native":
            return range(position, position + 1)
        if word == "native" and position and arguments[position - 1] in _OPTIONS:
            return range(position - 1, position + 1)
    return None


def _targets(plan: Plan) -> list[str]:
    return sorted(_TARGET.findall(" ".join(plan.steps)))
