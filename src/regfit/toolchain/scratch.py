"""A folder for a tool's input and output."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from regfit.errors import ToolError


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder that is removed afterwards. Trouble with it, such as a full disk, is a ToolError."""
    try:
        with tempfile.TemporaryDirectory(prefix="regfit-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        raise ToolError(f"temporary files cannot be used ({error}); set TMPDIR to another folder") from None
