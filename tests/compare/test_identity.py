"""A kernel keeps its name in another checkout, although nvcc hashes the file's path into it."""

from pathlib import Path

import pytest

import regfit
from regfit.compare.baseline import read_baseline
from regfit.compare.identity import file_labels, stable_name

SOURCE = """
template <class F> __global__ void each(float *x, F f) { x[threadIdx.x] = f(x[threadIdx.x]); }
static __global__ void clear(float *x) { x[0] = 0; }
namespace {
__global__ void fill(float *x) { x[0] = 2; }
struct Shift { __device__ float operator()(float v) { return v + 3; } };
}
static __device__ int table[4];
template <int *P> __global__ void fetch(float *x) { *x = *P; }
static void hidden(float *x) { each<<<1, 1>>>(x, [] __device__(float v) { return v * 5; }); }
void launch(float *x) {
  clear<<<1, 1>>>(x);
  fill<<<1, 1>>>(x);
  each<<<1, 1>>>(x, Shift{});
  fetch<table><<<1, 1>>>(x);
  hidden(x);
}
"""
# Baselines hold these spellings, so they may never change.
NAMES = [
    "(anonymous namespace)::fill(float*)",
    "clear(float*)",
    "each<(anonymous namespace)::Shift>(float*, (anonymous namespace)::Shift)",
    "each<hidden(float*)::'lambda'(float)>(float*, hidden(float*)::'lambda'(float))",
    "fetch<&table>(float*)",
]


@pytest.mark.parametrize("linkage", [[], ["-rdc=true"]], ids=["whole", "rdc"])
def test_another_checkout_gives_the_same_baseline(tmp_path, linkage):
    options = {"arch": "sm_80", "flags": ["--extended-lambda", *linkage]}
    mangled, baselines = [], []
    for checkout in (tmp_path / "one", tmp_path / "another"):
        checkout.mkdir()
        (checkout / "k.cu").write_text(SOURCE)
        result = regfit.check(checkout / "k.cu", baseline=checkout / "b.json", update=True, **options)
        mangled.append({kernel.report.name for kernel in result.kernels})
        baselines.append((checkout / "b.json").read_text())
    assert len(mangled[0] - mangled[1]) >= 4
    assert baselines[0] == baselines[1]
    assert [record.kernel for record in read_baseline(tmp_path / "one/b.json").records] == NAMES


def test_a_name_that_cannot_be_demangled_loses_its_hash_too():
    names = (f"_ZN2v135_GLOBAL__N__{digest}_4_k_cu__Z2goPf4deepE?" for digest in ("ffbfebd3", "1179ff89"))
    assert {stable_name(name) for name in names} == {"_ZN2v112_GLOBAL__N_14deepE?"}


def test_a_file_has_only_the_folders_that_tell_it_apart():
    paths = [str(Path(path)) for path in ("src/a/k.cu", "src/b/k.cu", "src/b/j.cu")]
    assert [file_labels(paths)[path] for path in paths] == ["a/k.cu", "b/k.cu", "j.cu"]
