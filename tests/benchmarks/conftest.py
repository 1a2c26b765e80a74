import pytest

from benchmarks.errors import BenchmarkError
from benchmarks.suite import ARCH


@pytest.fixture
def harness_class():
    try:
        from benchmarks import device, harness

        device.require(ARCH)
    except BenchmarkError as error:
        pytest.skip(str(error))
    return harness.Harness
