"""How a benchmark fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class BenchmarkError(Exception):
    """The benchmark cannot run, or cannot trust its own reference."""


@contextmanager
def exit_on_error(*also: type[Exception]) -> Iterator[None]:
    """Turn an expected error into one message and exit status 2."""
    try:
        yield
    except (BenchmarkError, OSError, *also) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from error
