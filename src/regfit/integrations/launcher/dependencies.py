"""Make an object depend on `regfit.toml`, so that a change to a rule rebuilds it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from regfit.files import write_atomically

_END_OF_RULE = re.compile(rb"(?<!\\)\n|\Z")


def add_dependencies(file: Path, paths: Iterable[Path]) -> None:
    if not file.is_file():
        return
    text = file.read_bytes()
    end = next(_END_OF_RULE.finditer(text)).start()
    rule, rest = text[:end], text[end:]
    has_empty_targets = rest.rstrip().endswith(b":")  # -MP
    for path in paths:
        name = re.sub(rb"([ #])", rb"\\\1", os.fsencode(path.absolute())).replace(b"$", b"$$")
        rule += b" \\\n    " + name
        rest += b"\n" + name + b":\n" if has_empty_targets else b""
    write_atomically(file, rule + rest)
