"""The command line: arguments only. All that it does is also a Python call."""

import io
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    # As an exception, so that the tools that are running are stopped and no scratch file stays behind.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot carry every sign in a report
        sys.stdout.reconfigure(errors="replace")
    if sys.argv[1:2] == ["nvcc"]:
        from regfit.cli import nvcc

        sys.exit(nvcc.run(sys.argv[2:]))
    if sys.argv[1:2] == ["occupancy"]:
        from regfit.cli import occupancy

        sys.exit(occupancy.run(sys.argv[2:]))
    from regfit.cli.app import run

    sys.exit(run(sys.argv[1:]))
