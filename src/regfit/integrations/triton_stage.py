"""Triton's last stage, from PTX to cubin, for a kernel that has a budget.

A budget travels as a word in Triton's `ptx_options`. That option is accepted by a launch and by an autotuning
configuration, and is part of both of Triton's cache keys. The stage takes the word out again before ptxas
runs, so without the hook a build fails, rather than lose its budget in silence.
"""

import inspect
from collections.abc import Callable, MutableMapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from triton import knobs
from triton.backends.nvidia import compiler as nvidia

from regfit.binary import kernel_code
from regfit.config import Config
from regfit.errors import RegfitError
from regfit.hardware import STATIC_SHARED_LIMIT
from regfit.integrations.building import KernelBuild, announce, describe
from regfit.integrations.job import Job, matching_rules, own_identity
from regfit.integrations.outcome import Notice, Outcome
from regfit.toolchain import Assembly, assemble, cache, find_tool

METADATA_KEY = "regfit"
MARK = "--regfit="
_WORKAROUND = "--regAllocOptLevel=2"

_requests: dict[str, Config] = {}


def request_word(config: Config, label: str) -> str:
    """The word for `ptx_options`. It changes with all that decides the recipe and is not yet in the key."""
    digest = cache.key(own_identity(), repr((config.rules, config.strict)))[:16]
    word = f"{MARK}{label}@{digest}"
    _requests[word] = config
    if not isinstance(knobs.runtime.add_stages_inspection_hook, _Hook):
        knobs.runtime.add_stages_inspection_hook = _Hook(knobs.runtime.add_stages_inspection_hook)
    return word


class _Hook:
    def __init__(self, earlier: Callable[..., Any] | None) -> None:
        self.earlier = earlier

    def __call__(self, *arguments: Any) -> Any:
        """Newer Tritons also call it bare, for an addition to every kernel's key. Ours needs none."""
        if arguments:
            backend, stages, options = arguments[:3]
            words = (getattr(options, "ptx_options", None) or "").split()
            if configs := [_requests[word] for word in words if word in _requests]:
                others = " ".join(word for word in words if word not in _requests)
                stages["cubin"] = _Stage(backend, replace(options, ptx_options=others or None), configs[-1])
        return self.earlier(*arguments) if self.earlier else ("", "")


class _Stage:
    def __init__(self, backend: Any, options: Any, config: Config) -> None:
        self.backend = backend
        self.options = options
        self.config = config
        self.capability: int = backend.target.arch

    def __call__(self, ptx: str, metadata: MutableMapping[str, Any]) -> bytes:
        name = metadata["name"]
        job = _job(ptx, self.capability, self.options)
        rules = {
            kernel: tuple(replace(rule, dynamic_smem=metadata["shared"]) for rule in matching)
            for kernel, matching in matching_rules(self.config, ptx, job.arch).items()
        }
        try:
            outcome = replace(job, rules=rules).outcome()
        except RegfitError as error:
            outcome = _left_alone(name, str(error))
        cubin = self._cubin(ptx, outcome, metadata)
        if problem := outcome.ptx and _problem(name, outcome, _assembly(job, outcome), cubin):
            outcome = _left_alone(name, problem)
            cubin = self._cubin(ptx, outcome, metadata)
        announce(outcome.notices, self.config.strict)
        if applied := outcome.applied.get(name):
            metadata["shared"] = applied.dynamic_shared_bytes
            metadata[METADATA_KEY] = asdict(describe(name, _assembly(job, outcome).kernels[name], applied))
        return cubin

    def _cubin(self, ptx: str, outcome: Outcome, metadata: MutableMapping[str, Any]) -> bytes:
        """Triton's own stage makes what runs, so that no flag of Triton's can be lost."""
        flags = " ".join([*(self.options.ptx_options or "").split(), *outcome.flags])
        options = replace(self.options, ptx_options=flags or None)
        cubin: bytes = self.backend.make_cubin(outcome.ptx or ptx, metadata, options, self.capability)
        return cubin


def usage_of(compiled: Any) -> KernelBuild:
    metadata = compiled.metadata
    if stored := getattr(metadata, METADATA_KEY, None):
        return KernelBuild(**stored)
    job = _job(compiled.asm["ptx"], metadata.target.arch, metadata)
    return describe(metadata.name, _assembly(job, Outcome()).kernels[metadata.name], None)


def _job(ptx: str, capability: int, options: Any) -> Job:
    """With the flags that Triton gives ptxas. It has no call that tells them, so `_problem` checks."""
    flags = ["-g"] if knobs.nvidia.disable_ptxas_opt else ["-lineinfo"]
    if not options.enable_fp_fusion:
        flags.append("--fmad=false")
    if _WORKAROUND in inspect.getsource(nvidia.CUDABackend.make_cubin):
        flags.append(_WORKAROUND)
    flags += [word for word in (options.ptx_options or "").split() if not word.startswith(MARK)]
    ptxas = find_tool("ptxas", Path(nvidia.get_ptxas(capability).path))
    return Job(ptx, nvidia.sm_arch_from_capability(capability), ptxas, tuple(flags), {}, owns_launch=True)


def _assembly(job: Job, outcome: Outcome) -> Assembly:
    return assemble(job.ptxas, outcome.ptx or job.ptx, job.arch, (*job.flags, *outcome.flags))


def _problem(name: str, outcome: Outcome, checked: Assembly, cubin: bytes) -> str | None:
    if kernel_code(cubin) != kernel_code(checked.cubin):
        return "this Triton runs ptxas with options that regfit does not know"
    # Triton opts in to more than 48 KiB by the dynamic size alone.
    static, dynamic = checked.kernels[name].shared_bytes, outcome.applied[name].dynamic_shared_bytes or 0
    if dynamic <= STATIC_SHARED_LIMIT < static + dynamic:
        return f"Triton cannot launch with {static:,} static and {dynamic:,} dynamic bytes of shared memory"
    return None


def _left_alone(name: str, reason: str) -> Outcome:
    return Outcome(notices=(Notice(name, "failure", f"{name} is left as it was built: {reason}"),))
