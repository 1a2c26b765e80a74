"""`report` and `explain` as a user meets them."""

import json
from pathlib import Path

import pytest

THREADS = Path(__file__).parents[2] / "examples/threads"
TEMPLATES = """
namespace solver::detail {
template <class Element, int Width, class Tag> struct TileConfiguration {};
struct RowMajorLayout {};
template <class Configuration, int N>
__global__ void __launch_bounds__(256, 4) relax_until_converged(float *data, int steps) {
  float v[N];
#pragma unroll
  for (int i = 0; i < N; ++i) v[i] = data[i * 1024 + threadIdx.x];
#pragma unroll 1
  while (steps--)
#pragma unroll
    for (int i = 0; i < N; ++i) v[i] = fmaf(v[i], v[(i + 1) % N], 0.5f);  // \x1b[31m [bold]red
#pragma unroll
  for (int i = 0; i < N; ++i) data[i * 1024 + threadIdx.x] = v[i];
}
template __global__ void relax_until_converged<TileConfiguration<float, 8, RowMajorLayout>, 8>(float *, int);
template __global__ void relax_until_converged<TileConfiguration<float, 8, RowMajorLayout>, 64>(float *, int);
}
__global__ void scale(float *data) { data[threadIdx.x] *= 2.0f; }
"""
TWO_ARCHS = ("-gencode=arch=compute_90,code=sm_90", "-gencode=arch=compute_80,code=sm_80")


@pytest.fixture
def templates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("solver.cu").write_text(TEMPLATES)
    return "solver.cu"


def test_the_document_keeps_to_the_contract(cli, templates):
    document = json.loads(
        cli("explain", templates, "--arch=sm_90", "--kernel=scale", "--threads=128", "--json").stdout
    )
    [kernel] = document["kernels"]
    assert (document["schema"], document["findings"]) == (1, [])
    expected = {
        "input": "solver.cu",
        "name": "_Z5scalePf",
        "demangled": "scale(float*)",
        "arch": "sm_90",
        "stack_bytes": 0,
        "shared_bytes": 0,
        "spill_store_bytes": 0,
        "spill_load_bytes": 0,
        "findings": [],
    }
    assert kernel.items() >= expected.items()
    assert kernel["limit"].items() >= {"registers": 255, "source": "hardware"}.items()
    occupancy = {"threads": 128, "dynamic_shared_bytes": 0, "blocks_per_sm": 16, "limiter": "warps"}
    assert kernel["occupancy"].items() >= occupancy.items()
    assert kernel["peak"].items() >= {"basis": "sass", "file": "solver.cu", "line": 20}.items()


def test_what_a_log_cannot_tell_is_null(cli):
    [kernel] = json.loads(cli("explain", THREADS / "fermi.log", "--json").stdout)["kernels"]
    assert [kernel[field] for field in ("limit", "occupancy", "peak")] == [None] * 3


def test_the_worst_kernel_comes_first_with_its_architectures_together(cli, templates):
    kernels = json.loads(cli("report", templates, "--json", "--", *TWO_ARCHS).stdout)["kernels"]
    assert [kernel["arch"] for kernel in kernels] == ["sm_80", "sm_90"] * 3
    assert [kernel["spill_store_bytes"] > 0 for kernel in kernels] == [True] * 2 + [False] * 4


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("command", ["report", "explain"])
def test_the_text_fits_the_terminal_and_stays_text(cli, templates, monkeypatch, command, width):
    monkeypatch.setenv("COLUMNS", str(width))
    result = cli(command, templates, "--", *TWO_ARCHS)
    lines = [line for line in result.stdout.splitlines() if not line.startswith("    regfit fit")]
    assert result.returncode == 0
    assert max(map(len, lines)) <= width
    assert "\x1b" not in result.stdout
    assert ("relax_until_converged<…, 64>" if command == "report" else "live at the peak") in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--kernel", "absent*"], "no kernel matches 'absent*'; there is smooth"),
        (["--threads", "0"], "from 1 to 1024 threads"),
        (["--dynamic-smem", "-1"], "cannot be -1 bytes"),
        (["--link-flags", "'"], "--link-flags cannot be split"),
        (["missing.cubin"], "missing.cubin: cannot be read"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, cause):
    result = cli("report", THREADS / "fermi.log", *arguments, "--json")
    assert result.returncode == 2
    assert cause in json.loads(result.stdout)["error"]
