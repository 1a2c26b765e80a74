"""Whatever is done to an input, loading it gives builds or regfit's own error."""

import contextlib
import io
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regfit.errors import InputError
from regfit.inputs import load

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
VALUES = st.sampled_from([b"\0", b"\xff", b"\xff" * 4, bytes(8), b"\x01", b"\x7f"]) | st.binary(max_size=4)
LOG_PIECES = [
    *("ptxas info    : ", "nvlink info    : ", "nvlink error   : ", "ptxas k.ptx, line 3; error   : ", "2>"),
    *("Compiling entry function 'k' for 'sm_80'", "Function properties for ", "'k':", "_Z1kv", "\n", "\n"),
    *("Used 8 registers", "used 8 registers, 8 stack, 9 bytes smem", " (target: sm_90)", " (target: sm_x)"),
    *("0 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads", "Compile time = 1 ms", "Used "),
    *("9" * 5000, " registers", " bytes smem", "\0"),
]


@pytest.fixture(scope="module")
def samples(built):
    names = ["plain.cubin", "lz4.fatbin", "raw.fatbin", "caller.o", "libboth.a"]
    files = {name: (built / name).read_bytes() for name in names}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("k.fatbin", files["lz4.fatbin"])
    return [*files.values(), buffer.getvalue()]


@pytest.fixture(scope="module")
def survives(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "input"

    def attempt(data):
        path.write_bytes(data)
        with contextlib.suppress(InputError):
            for build in load([path]).builds:
                assert build.kernels or build.failure or build.diagnostics
                for ptx in build.ptx:
                    ptx.read()

    return attempt


@QUICK
@given(random=st.randoms(use_true_random=True), values=st.lists(VALUES, min_size=1, max_size=20))
def test_changed_bytes(samples, survives, random, values):
    for sample in samples:
        data = bytearray(sample)
        for value in values:
            # The tables are near the ends.
            offset = random.choice([1, -1]) * random.randrange(random.choice([200, 2000, len(data)]))
            offset %= len(data)
            data[offset : offset + len(value)] = value
        survives(data)
        survives(sample[: random.randrange(len(sample))])


@QUICK
@given(pieces=st.lists(st.sampled_from(LOG_PIECES), max_size=30))
def test_scrambled_logs(survives, pieces):
    survives("".join(pieces).encode())


@pytest.mark.parametrize(
    "text",
    [
        "ptxas info : Used {} registers",
        "ptxas info : Used 8 registers, used {0} barriers, {0} bytes smem",
        "{0} bytes stack frame, {0} bytes spill stores, {0} bytes spill loads",
    ],
)
def test_endless_numbers(survives, text):
    survives(text.format("9" * 5000).encode())
