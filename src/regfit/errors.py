"""The errors that regfit raises on purpose. The command line prints them as one message and exits with 2."""


class RegfitError(Exception):
    """Something is wrong that the user can put right. The message names the cause."""


class InputError(RegfitError):
    """A file or an option cannot be used."""

    def __init__(self, problem: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(problem, file, line)
        self.problem = problem
        self.file = file
        self.line = line

    def __str__(self) -> str:
        if self.file is None:
            return self.problem
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{place}: {self.problem}"


class ToolError(RegfitError):
    """One of NVIDIA's tools is missing, hangs or crashes."""


def printable(text: str) -> str:
    """Escape control characters: a message may quote the offending input, which can be anything at all."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
