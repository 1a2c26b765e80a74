"""The pages of `fit` and `tune`, in a browser."""

import json
import math
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import regfit
from regfit.measure.launch import Shape
from regfit.measure.replay import Coverage
from regfit.tuning.results import KernelTime, Timing, Variant

SOURCE = """
__global__ void mix(float *data) {
  float v[36];
#pragma unroll
  for (int i = 0; i < 36; ++i) v[i] = data[i * 256 + threadIdx.x];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 36; ++i) data[i * 256 + 255 - threadIdx.x] = v[35 - i];
}
"""


def cells(table, row):
    return table.get_by_role("row").filter(has_text=row).get_by_role("gridcell")


def test_fit_shows_the_kernel_before_and_after(show, cli, tmp_path):
    source, path = tmp_path / "mix.cu", tmp_path / "fit.html"
    source.write_text(SOURCE)
    budget = ("--arch=sm_90", "--threads=256", "--blocks=8")
    done = cli("fit", source, *budget, "-o", tmp_path / "mix.ptx", "--html", path, "--json")
    [kernel] = json.loads(done.stdout)["kernels"]
    before, page = kernel["original"], show(path)
    assert before["registers"] > 32
    table = page.get_by_role("grid", name="Before and after")
    for label, figures in {"original": before, "plain cap": kernel["plain_cap"], "regfit": kernel}.items():
        expected = [label, str(figures["registers"]), f"{figures['spill_store_bytes']:,}"]
        assert cells(table, label).all_text_contents()[:3] == expected
    expect(page.locator(".copyable code")).to_have_text(kernel["recipe"])
    stairs = (
        f"original {before['registers']}: {before['blocks_per_sm']} blocks per SM; regfit 32: 8 blocks per SM"
    )
    expect(page.get_by_role("img", name=stairs)).to_be_visible()
    curves = page.get_by_role("region", name="Live registers")
    original, fitted = (curves.locator(f".stroke.{era}").bounding_box() for era in ("before", "after"))
    assert original["y"] < curves.locator(".level").bounding_box()["y"] < fitted["y"]


def variant(kind, registers, milliseconds, **changes):
    timing = Timing(milliseconds, milliseconds * 0.98, milliseconds * 1.02, 31)
    return Variant(
        kind, f"v1: bounds(registers={registers})", registers, registers, 2, 0, 0, None, timing, **changes
    )


@pytest.fixture
def tuned():
    """Timings take a GPU, so these are made up."""
    best = variant("rewritten", 96, 0.5)
    wrong = variant("rewritten", 80, 0.4, identical=False, error=math.inf, accepted=False)
    return regfit.KernelTuning(
        "relax",
        "relax()",
        "faster",
        share=0.5,
        shape=Shape((40, 1, 1), (256, 1, 1), 0),
        default=variant("default", 144, 1.0),
        best=best,
        variants=(wrong, best, variant("knobs", 128, 0.75), variant("knobs", 64, 9.0)),
        coverage=Coverage(3 << 20, 1 << 20, True, ("f32",)),
    )


def centre(point):
    box = point.locator(".halo").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_tune_plots_time_against_registers(show, tuned):
    page = show(tuned)
    expect(page.locator(".verdict b")).to_have_text("2.00× faster")
    expect(page.locator(".point")).to_have_count(5)
    default, best = (centre(page.locator(f".point.{kind}")) for kind in ("default", "rewritten"))
    off_the_scale, knobs = page.locator(".point.knobs").all()
    between = [(at - low) / (high - low) for at, low, high in zip(centre(knobs), best, default, strict=True)]
    assert between == pytest.approx([(128 - 96) / (144 - 96), (0.75 - 0.5) / (1.0 - 0.5)], abs=0.01)
    assert best[0] < default[0] and best[1] > default[1]
    expect(off_the_scale.locator("title")).to_contain_text("9.000 ms")


def test_points_and_variants_are_linked(show, tuned):
    page = show(tuned)
    variants = page.get_by_role("grid", name="Variants")
    expect(page.locator(".point.chosen")).to_contain_text("best 0.500 ms")
    page.locator(".point.rejected").click()
    expect(variants.locator("[aria-selected=true]")).to_contain_text("differ: rejected")
    page.mouse.move(0, 0)
    variants.press("End")
    expect(page.locator(".point.chosen")).to_contain_text("off the scale")


def test_the_tune_command_lists_kernels_that_were_skipped_or_not_chosen(
    show, cli, tuned, tmp_path, monkeypatch
):
    skipped = regfit.KernelTuning("lock", "lock()", "skipped", (regfit.Finding("skipped", "It has no PTX."),))
    kept = replace(tuned, name="scan", demangled="scan()", verdict="keep-default", best=None, variants=())
    ranking = tuple(
        KernelTime(name, f"{name}()", 10, 5.0, 0.25) for name in ("relax", "lock", "scan", "fill")
    )
    result = regfit.TuneResult(("./app",), "a GPU", ranking, (tuned, skipped, kept), ())
    monkeypatch.setattr(regfit, "tune", lambda *_, **__: result)
    assert cli("tune", "--html", tmp_path / "tune.html", "--", "./app").returncode == 0
    page = show(tmp_path / "tune.html")
    for text in ("It has no PTX.", "Keep the default", "Not tuned"):
        page.get_by_role("grid", name="Kernels").press("ArrowDown")
        expect(page.locator("#detail")).to_contain_text(text)
