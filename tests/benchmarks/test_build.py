import json
from dataclasses import replace

import pytest

from benchmarks import build as building
from benchmarks.errors import BenchmarkError
from benchmarks.knobs import ALL_KNOBS
from benchmarks.manifest import FILE_NAME, read_manifest
from benchmarks.suite import SuiteKernel
from regfit.toolchain import AssemblyError, assemble

HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n.extern .shared .align 16 .b8 region[];\n"


def kernel_holding(count, directives="", middle=""):
    """Volatile accesses keep their order, so all `count` values are live at once."""
    loads = "".join(f"ld.volatile.global.f32 %f{i}, [%p+{4 * i}];\n" for i in range(count))
    stores = "".join(f"st.volatile.shared.f32 [region+{4 * i}], %f{i};\n" for i in range(count))
    prologue = f".reg .f32 %f<{count}>;\n.reg .b64 %p;\nld.param.u64 %p, [p];\n"
    return (
        f"{HEADER}.visible .entry k(.param .u64 p)\n{directives}\n{{\n{prologue}{loads}{middle}{stores}}}\n"
    )


@pytest.fixture
def build(tmp_path):
    def build_one(name, ptx):
        kernel = SuiteKernel(name, "k.ptx", "k", (128, 1, 1), None, dynamic_smem=120_000, arch="sm_90a")
        # Each source has a folder of its own, as the suite reads a file only once.
        sources = tmp_path / f"sources-{len(ptx)}"
        sources.mkdir(exist_ok=True)
        (sources / "k.ptx").write_text(ptx)
        building.build([kernel], sources, tmp_path / "built")
        return {kernel.name: kernel for kernel in read_manifest(tmp_path / "built").kernels}

    return build_one


def test_a_build_adds_to_the_folder_or_refreshes_its_part(build):
    first = build("one", kernel_holding(4))
    both = build("two", kernel_holding(4))
    assert both == {"one": first["one"], "two": both["two"]}
    again = build("one", kernel_holding(40))
    assert again["two"] == both["two"]
    assert again["one"].default.registers > first["one"].default.registers


def test_a_failed_refresh_leaves_no_stale_entry(build, tmp_path):
    build("one", kernel_holding(4))
    build("two", kernel_holding(4))
    with pytest.raises(AssemblyError):
        build("one", kernel_holding(4, middle="mov.f32 %f0, %undeclared;\n"))
    assert [kernel.name for kernel in read_manifest(tmp_path / "built").kernels] == ["two"]


def test_one_folder_holds_the_work_of_one_ptxas(build, tmp_path):
    build("one", kernel_holding(4))
    replace(read_manifest(tmp_path / "built"), ptxas="ptxas 11.8").write(tmp_path / "built")
    with pytest.raises(BenchmarkError, match=r"was built with ptxas 11\.8"):
        build("two", kernel_holding(4))
    build("one", kernel_holding(4))
    assert json.loads((tmp_path / "built" / FILE_NAME).read_text())["ptxas"] != "ptxas 11.8"


def test_a_budget_too_low_for_an_instruction_is_kept_with_the_reason(build, monkeypatch):
    monkeypatch.setattr(building, "BUDGETS", (64,))
    accumulators = ", ".join(f"%f{i}" for i in range(64))
    multiply = (
        "wgmma.fence.sync.aligned;\n"
        f"wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {{{accumulators}}}, %p, %p, 1, 1, 1, 0, 0;\n"
        "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n"
    )
    (row,) = build("mma", kernel_holding(64, ".reqntid 128", multiply))["mma"].budgets
    assert (row.budget, row.baselines, row.fitted) == (64, (), None)
    assert "registers" in row.why_no_baseline
    assert "registers" in row.why_not_fitted


def test_a_kernel_that_spills_with_no_cap_gets_a_row_at_its_occupancy(build, monkeypatch):
    monkeypatch.setattr(building, "BUDGETS", ())
    kernel = build("heavy", kernel_holding(270))["heavy"]
    (row,) = kernel.budgets
    assert (row.as_shipped, row.budget) == (True, 255)
    labels = [variant.label for variant in row.baselines]
    assert labels == [*(str(knobs) for knobs in ALL_KNOBS if not knobs.shared_spills), "none"]
    assert row.fitted.spill_store_bytes < kernel.default.spill_store_bytes


def test_the_knobs_keep_a_required_block_size(ptxas):
    ptx = ALL_KNOBS[0].apply(kernel_holding(80, ".reqntid 128"), 128, 64)
    assert ".reqntid 128" in ptx
    assert assemble(ptxas, ptx, "sm_90a").kernels["k"].registers == 64
