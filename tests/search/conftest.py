import pytest
from support.kernels import HEADER, entry


@pytest.fixture
def ptx_file(tmp_path):
    """Writes one kernel `k` with this body, and any other text after it."""

    def write(body, directives="", before="", after="", header=HEADER):
        path = tmp_path / "kernel.ptx"
        path.write_text(header + before + entry(body, directives=directives) + after)
        return path

    return write
