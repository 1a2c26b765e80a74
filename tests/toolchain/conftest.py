import shlex
from pathlib import Path

import pytest

from regfit.toolchain import find_tool


@pytest.fixture
def hungry_ptx():
    """One kernel, `k`, that needs about a hundred registers."""
    return (Path(__file__).parents[1] / "data" / "precedence.ptx").read_text()


@pytest.fixture
def script(tmp_path):
    def write(name, body):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def stand_in(script, ptxas, tmp_path):
    """A ptxas that has the real one's version, counts its runs in `runs`, and then does `body`."""

    def make(body='exec "$REAL" "$@"'):
        prologue = (
            f"REAL={shlex.quote(str(ptxas.path))}\n"
            '[ "$1" = --version ] && exec "$REAL" --version\n'
            f"echo run >> {shlex.quote(str(tmp_path / 'runs'))}\n"
        )
        return find_tool("ptxas", script("wrapped é/ptxas", prologue + body))

    return make


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").touch()
    return lambda: len((tmp_path / "runs").read_text().split())
