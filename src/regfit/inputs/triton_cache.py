"""What Triton keeps beside a kernel's cubin: its PTX, and how the kernel is launched."""

import json
from dataclasses import replace
from pathlib import Path

from regfit.hardware import WARP_SIZE
from regfit.inputs.model import Build, Ptx
from regfit.ptx.reader import read_module

_MAX_METADATA_BYTES = 16 << 20


def with_neighbours(build: Build, path: Path) -> Build:
    """Add what the `.ptx` and `.json` files of the same name as `path` say."""
    module = path.with_suffix(".ptx")
    if path.suffix == ".cubin" and module.is_file():
        build = replace(build, ptx=(Ptx(str(module), lambda: read_module(module).text, build.ptxas_flags),))
    metadata = _metadata(path.with_suffix(".json"))
    warps, shared = metadata.get("num_warps"), metadata.get("shared")
    if not isinstance(warps, int) or not isinstance(shared, int) or warps < 1 or shared < 0:
        return build
    kernels = tuple(
        # Warp specialisation adds warps to those that were asked for, and `.reqntid` counts them.
        replace(
            kernel,
            threads=(kernel.bounds and kernel.bounds.reqntid) or warps * WARP_SIZE,
            dynamic_shared_bytes=shared,
        )
        for kernel in build.kernels
    )
    return replace(build, kernels=kernels)


def _metadata(path: Path) -> dict[str, object]:
    """Empty unless the file holds a JSON object: another program's file of that name is no error."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_METADATA_BYTES:
            return {}
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
