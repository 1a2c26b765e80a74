"""Turn the log of a failed ptxas run into one message, with a remedy where there is a usual one."""

import re
from collections.abc import Sequence

from regfit.errors import InputError, printable
from regfit.toolchain.discovery import Tool
from regfit.toolchain.ptxas_log import Diagnostic

_ANOTHER_PTXAS = "name a newer one with --ptxas"
_REMEDIES = {
    r"Unsupported \.version": (
        f"This PTX is newer than ptxas {{version}}: {_ANOTHER_PTXAS}, or make the PTX with an older compiler"
    ),
    r"is not defined for option 'gpu-name'": (
        "ptxas {version} does not know {arch}: choose another --arch, or name a ptxas that does with --ptxas"
    ),
    r"Unsupported \.target": f"ptxas {{version}} does not know this target: {_ANOTHER_PTXAS}",
    r"\.target is higher than|\.target '\w+' cannot be compiled": (
        "The PTX was made for {target}, not for {arch}: use --arch {target}, or make the PTX again for {arch}"
    ),
    r"Unresolved extern": "If another file defines it, add `-- -c` for PTX, or `-- -rdc=true` for CUDA",
    r"Unknown option": "ptxas {version} has no such option; the flags for PTX input are ptxas's, not nvcc's",
    r"non-ASCII character": "ptxas {version} takes only ASCII, even in comments",
    r"Unexpected EOF": "That line holds a NUL byte; is the file really PTX?",
    r"Parsing error near ''": "The file ends too early; it may be truncated",
}
_TARGET = re.compile(r"^[^/\n]*?\.target\s+(sm_\w+)", re.MULTILINE)


class AssemblyError(InputError):
    """ptxas rejected the PTX or the flags."""

    def __init__(
        self,
        problem: str,
        file: str | None = None,
        line: int | None = None,
        diagnostics: Sequence[Diagnostic] = (),
        log: str = "",
    ) -> None:
        super().__init__(problem, file, line)
        self.diagnostics = tuple(diagnostics)
        self.log = log


def first_error(diagnostics: Sequence[Diagnostic]) -> Diagnostic | None:
    return next((found for found in diagnostics if found.severity in ("error", "fatal")), None)


def explain(error: Diagnostic, ptxas: Tool, ptx: str, arch: str) -> tuple[str, int | None]:
    """The message for `error`, and its line even where ptxas gives none in the usual place."""
    line = error.line
    target = _TARGET.search(ptx)
    if line is None and (mention := re.search(r"on line (\d+)", error.text)):
        line = int(mention[1])
    elif line is None and target and ".target" in error.text:
        line = ptx.count("\n", 0, target.start()) + 1

    message = f"ptxas: {printable(error.text)}"
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, error.text):
            made_for = target[1] if target else "its .target"
            advice = remedy.format(version=ptxas.version_text, arch=arch, target=made_for)
            return f"{message.rstrip('.')}. {advice}", line
    return message, line
