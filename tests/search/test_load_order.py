"""Read-only loads that ptxas moves by unrolling or merging. In each kernel, `alias` may be `x`."""

import pytest
from support.machine import instructions_of
from support.second_body import build, isolated

import regfit
from regfit.ptx.reader import parse_module
from regfit.search.recipe import Recipe
from regfit.toolchain import compile_to_ptx, find_tool

PRAGMA = '.pragma "nounroll";'
SOURCE = """
#define KERNEL(name) extern "C" __global__ void name(int* x, int n, const int* alias)
#define ROLLED(trips) _Pragma("unroll 1") for (int i = 0; i < trips; i++)
#define EACH for (int i = 0; i < n; i++)
#define T threadIdx.x
KERNEL(same_word) {
    int first = __ldg(alias + T);
    x[T] = first + 1;
    if (first > 3) x[T + 4096] = __ldg(alias + (T + n - 2)) / first;
}
KERNEL(overwritten) { x[T] = 7; int seen = __ldg(alias + T); if (n == 2) x[T] = seen + 1; }
KERNEL(odd_trips) {
    int t = T * n, sum = 0;
    EACH { if (i & 1) sum += __ldg(alias + t + i - 1); if (i != n - 1) x[t + i] = t + i; }
    x[4096 + t] = sum;
}
KERNEL(pairs_of_trips) { ROLLED(n) x[T * 64 + i / 2] = __ldg(alias + T * 64 + i / 2) + 1; }
KERNEL(three_trips) { ROLLED(3) { int at = T + i * (i - 1) * (i - 2); x[at] = __ldg(alias + at) + 1; } }
KERNEL(row_sum) { int sum = 0; EACH sum += __ldg(alias + T * n + i); x[T] = sum; }
KERNEL(optional) { int sum = __ldg(alias + T); if (n > 5) sum += __ldg(alias + T + n); x[T] = sum; }
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    (path := tmp_path_factory.mktemp("loads") / "loads.cu").write_text(SOURCE)
    return compile_to_ptx(find_tool("nvcc"), path, "sm_90", ()).ptx


def accesses(cubin, name):
    return [i.mnemonic for i in instructions_of(cubin, name) if i.mnemonic in ("LDG", "STG")]


def test_a_load_may_not_be_merged_into_one_before_a_store(compiled, tmp_path):
    in_turns = ["LDG", "STG"] * 2
    assert accesses(isolated(compiled, "same_word").original.cubin, "same_word") == in_turns
    _, cubin, hazard = build(compiled, 2, "same_word")
    assert accesses(cubin, "same_word") == ["LDG", "STG", "STG", *in_turns]
    assert hazard.kind == "load-order"
    (path := tmp_path / "k.ptx").write_text(compiled)
    fitted = regfit.fit(path, kernel="same_word", registers=32, expect={"1": 2})
    assert "ld.global.nc" not in parse_module(fitted.ptx).function("same_word").text


def test_a_store_that_only_such_a_load_reads_may_not_be_deleted(compiled):
    _, cubin, hazard = build(compiled, 2, "overwritten")
    assert accesses(cubin, "overwritten") == ["LDG", "STG", "STG", "LDG", "STG"]
    assert hazard.kind == "load-order"


@pytest.mark.parametrize("name", ["odd_trips", "pairs_of_trips"])
def test_a_second_body_may_not_have_one_in_turns_with_a_store(compiled, name):
    assert build(compiled, 2, name)[2].kind == "load-order"


def test_unrolling_may_not_merge_all_trips_into_one(compiled):
    kernel = isolated(compiled, "three_trips")
    unrolled = parse_module(compiled.replace(PRAGMA, " " * len(PRAGMA)))
    cubin = kernel.assembler(unrolled.text).cubin
    assert accesses(cubin, "three_trips") == accesses(kernel.original.cubin, "three_trips") == ["LDG", "STG"]
    hazard = kernel.original_code.hazard(unrolled, Recipe(), cubin)
    assert hazard.kind == "load-order"


@pytest.mark.parametrize("name", ["row_sum", "optional"])
def test_dead_loads_on_one_side_of_every_store_are_harmless(compiled, name):
    _, cubin, hazard = build(compiled, 4, name)
    assert accesses(cubin, name).count("LDG") < 2 * accesses(
        isolated(compiled, name).original.cubin, name
    ).count("LDG")
    assert hazard is None
