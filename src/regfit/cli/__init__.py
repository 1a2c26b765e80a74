"""The command line: arguments only. All that it does is also a Python call."""

import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    # As an exception, so that the tools that are running are stopped and no scratch file stays behind.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    if sys.argv[1:2] == ["nvcc"]:
        from regfit.cli import nvcc

        sys.exit(nvcc.run(sys.argv[2:]))
    from regfit.cli.app import run

    sys.exit(run(sys.argv[1:]))
