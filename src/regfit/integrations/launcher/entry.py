"""Run one nvcc command under the rules of `regfit.toml`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from regfit.config import Config, find_config, read_config
from regfit.errors import ToolError
from regfit.integrations.launcher.dependencies import add_dependencies
from regfit.integrations.launcher.messages import Policy, switch
from regfit.integrations.launcher.native import without_native
from regfit.integrations.launcher.plan import Plan, plan_of
from regfit.integrations.launcher.relay import install_stand_in, listen, running, serve

_DRY_RUN = ("-dryrun", "--dryrun")
_NO_PROFILE = ("-noprof", "--dont-use-profile")
_LINK_TIME = "link-time optimisation (LTO) is beyond the reach of rules; leave out -dlto and code=lto_NN"
_ONLY_PTX = "no rule reaches this build, which holds only PTX; add machine code, as with -arch=sm_90"
_BYPASSED = (
    "no rule was applied, since nvcc went past the launcher; "
    "a wrapper script may reset PATH, or -arch=native may be in a response file or a variable"
)


def launch(nvcc: str, arguments: Sequence[str], named: Path | None = None, strict: bool = False) -> int:
    """Returns nvcc's status, which is negative for a signal. `named` is a configuration file."""
    try:
        plan = None if any(word in _DRY_RUN for word in arguments) else plan_of(nvcc, arguments)
    except OSError as error:
        raise ToolError(f"{nvcc} cannot be run: {error.strerror}") from None
    if plan is None:
        return _plain(nvcc, arguments)
    if libraries := plan.overlooked_libraries:
        arguments = [*arguments, f"-L{libraries}"]
    policies = _policies(plan, named, strict)
    with_rules = [policy for policy in policies.values() if policy.config.rules]
    obstacle = _LINK_TIME if plan.optimises_at_link else _ONLY_PTX if plan.embeds_only_ptx else None
    if with_rules and obstacle and _fails(with_rules[0], obstacle):
        return 1
    if with_rules and plan.assembles:
        status = _intercepted(nvcc, arguments, plan, policies, with_rules[0])
    else:
        status = _plain(nvcc, arguments)
    files = list(dict.fromkeys(policy.config.path for policy in policies.values() if policy.config.path))
    for dependency_file in plan.dependency_files if files and not status else ():
        add_dependencies(dependency_file, files)
    return status


def _policies(plan: Plan, named: Path | None, strict: bool) -> dict[Path, Policy]:
    """By source file. A link has no source, and so goes by the working folder."""
    sources = plan.sources or ([Path("link")] if plan.optimises_at_link else [])
    paths = {source: find_config(source, named) for source in sources}
    configs = {path: read_config(path) if path else Config() for path in set(paths.values())}
    override = strict or switch("REGFIT_STRICT")
    return {
        source: Policy(configs[path], configs[path].strict if override is None else override)
        for source, path in paths.items()
    }


def _fails(policy: Policy, problem: str) -> bool:
    sys.stderr.write(policy.line("failure", problem))
    return policy.stops_at("failure")


def _plain(nvcc: str, arguments: Sequence[str]) -> int:
    with running([nvcc, *arguments]) as process:
        return process.wait()


def _intercepted(
    nvcc: str, arguments: Sequence[str], plan: Plan, policies: Mapping[Path, Policy], leading: Policy
) -> int:
    ptxas = shutil.which("ptxas", path=plan.settings.get("PATH"))
    if ptxas is None or os.name != "posix":
        problem = "no rule is applied, since the launcher needs Linux, and ptxas on nvcc's PATH"
        return 1 if _fails(leading, problem) else _plain(nvcc, arguments)
    no_profile = () if any(word in _NO_PROFILE for word in arguments) else _NO_PROFILE[:1]
    command = [nvcc, *no_profile, *without_native(nvcc, arguments, plan)]
    try:
        status, was_asked = _relayed(command, plan, ptxas, policies)
    except OSError as error:
        raise ToolError(f"temporary files cannot be used ({error}); set TMPDIR to another folder") from None
    return status if status or was_asked else int(_fails(leading, _BYPASSED))


def _relayed(command: list[str], plan: Plan, ptxas: str, policies: Mapping[Path, Policy]) -> tuple[int, bool]:
    """nvcc's status, and whether it ran the stand-in."""
    with tempfile.TemporaryDirectory(prefix="regfit-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        with listen(folder) as listener, running(command, install_stand_in(folder, plan.settings)) as process:
            # Imported only now, while nvcc is busy with the source.
            from regfit.integrations.launcher.assembling import Interceptor

            interceptor = Interceptor(ptxas, policies, folder)
            serve(listener, process, interceptor.answer)
    return process.returncode, interceptor.calls > 0
