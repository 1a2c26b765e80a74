"""`tune` on a real GPU. How much it gains is for benchmarks/tuning.py."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.gpu import this_arch

import regfit
from regfit.measure.driver import LocalDriver
from regfit.measure.sweeps import Span, Sweeps
from regfit.search.recipe import Recipe
from regfit.tuning.candidates import Builder, Job, Stage
from regfit.tuning.programs import ProgramTuner
from regfit.tuning.settings import Settings

pytestmark = pytest.mark.gpu

EXAMPLES = Path(__file__).parents[2] / "examples" / "tune"
LAUNCHES = Path(__file__).with_name("programs") / "launches.cu"
REPLAYED = ("plain", "pooled", "variables", "extended", "cooperative", "shapes", "threaded")
SKIPPED = {
    "mapped": "host-mapped memory",
    "printing": "printf",
    "summing": "does not repeat",
}
FINISHED = ("faster", "keep-default")


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def built(compiler, source, program, *flags, arch=None):
    command = [*compiler, "-std=c++17", f"-arch={arch or this_arch()}", *flags, "-o", program, source]
    subprocess.run(command, check=True)
    return program


@pytest.fixture(scope="module")
def launches(nvcc, tmp_path_factory):
    return built([nvcc.path], LAUNCHES, tmp_path_factory.mktemp("launches") / "launches")


def test_every_kind_of_launch_is_replayed_or_skipped_and_leaves_no_trace(tune, launches):
    modes = (*REPLAYED, *SKIPPED)
    tuned = tune("--kernel", "*", "--seconds", 3, "--", launches, *modes)
    assert tuned.printed == output_of(launches, *modes)
    for name in REPLAYED:
        kernel = tuned.kernel(name)
        assert kernel["verdict"] in FINISHED
        assert {variant["identical"] for variant in kernel["variants"]} == {True}, name
    for name, reason in SKIPPED.items():
        assert reason in tuned.kernel(name)["findings"][0]["message"]
    # One launch of `shapes` has 1024 threads, which more than 64 registers would not allow.
    assert max(variant["registers"] for variant in tuned.kernel("shapes")["variants"]) <= 64


def test_memory_behind_pointers_is_restored_or_the_kernel_skipped(tune, launches):
    replayed, skipped = (
        ("variable", "graphed", "capturing"),
        {"pageable": "others could see", "heaped": "heap"},
    )
    modes = ("printing", *replayed, *skipped, "plain")
    tuned = tune("--kernel", "*", "--seconds", 0.5, "--", launches, *modes)
    assert tuned.printed == output_of(launches, *modes)
    assert {
        name: tuned.kernel(name)["findings"]
        for name in (*replayed, "plain")
        if not tuned.kernel(name)["default"]
    } == {}
    for name, reason in skipped.items():
        assert reason in tuned.kernel(name)["findings"][0]["message"]


@pytest.mark.parametrize(
    ("replayed", "skipped"),
    [
        (("captured", "chained", "updated"), {"reporting": "other memory than the GPU's own"}),
        (("managed", "indirect"), {"watched": "another thread"}),
    ],
    ids=["graphs", "managed"],
)
def test_graphs_and_managed_memory_are_replayed_where_that_can_be_undone(tune, launches, replayed, skipped):
    tuned = tune("--kernel", "*", "--seconds", 1, "--", launches, *replayed, *skipped)
    assert tuned.printed == output_of(launches, *replayed, *skipped)
    for name in replayed:
        assert tuned.kernel(name)["verdict"] in FINISHED, tuned.kernel(name)["findings"]
        assert tuned.kernel(name)["comparison"]["changed_bytes"] >= 4 << 20  # with its neighbours in a piece
    for name, reason in skipped.items():
        assert reason in tuned.kernel(name)["findings"][0]["message"]


def test_a_divisor_is_expected_and_the_launch_with_another_is_judged(tune, launches):
    tuned = tune("--seconds", 8, "--", launches, "divided")
    assert tuned.printed == output_of(launches, "divided")
    kernel = tuned.kernel("divided")
    assert any(variant["expected"].get("1") == 13 for variant in kernel["variants"])
    assert {variant["identical"] for variant in kernel["variants"]} == {True}
    if kernel["best"]:
        assert [sample["launches"] for sample in kernel["samples"]] == [4, 1]


def test_an_opt_in_after_the_replayed_launch_is_seen(tune, launches):
    variants = tune("--seconds", 10, "--", launches, "opting").kernel("opting")["variants"]
    assert {variant["added_shared_bytes"] for variant in variants} == {0}


def test_a_tolerance_lets_a_kernel_with_atomics_be_tuned(tune, launches):
    summing = tune("--tolerance", 1e-3, "--", launches, "summing").kernel("summing")
    assert summing["verdict"] in FINISHED
    assert 0 < summing["default"]["error"] < 1e-3


def test_a_struct_of_pointers_and_constants_are_tuned_saved_and_rebuilt(tune, nvcc, tmp_path):
    source = tmp_path / "reactor.cu"
    source.write_bytes((EXAMPLES / "reactor.cu").read_bytes())
    plain = built([nvcc.path], source, tmp_path / "plain")
    tuned = tune("--top", 1, "--save", "--", plain, cwd=tmp_path)
    assert output_of(plain) in tuned.printed
    react = tuned.kernel("react")
    assert react["verdict"] in FINISHED
    assert any(variant["identical"] for variant in react["variants"])
    rebuilt = built([sys.executable, "-m", "regfit", "nvcc"], source, tmp_path / "rebuilt")
    assert output_of(rebuilt) == output_of(plain)
    assert regfit.report(rebuilt, kernel="react").kernels[0].registers == react["registers"]


def test_relocatable_code_is_linked_and_code_without_ptx_names_the_flag(tune, nvcc, tmp_path):
    separate = built([nvcc.path], LAUNCHES, tmp_path / "separate", "-rdc=true")
    kernel = tune("--seconds", 6, "--", separate, "variables").kernel("variables")
    assert {variant["identical"] for variant in kernel["variants"]} == {True}
    bare = built([nvcc.path], LAUNCHES, tmp_path / "bare", arch="native")
    assert f"`-arch={this_arch()}`" in tune("--", bare, "plain").kernel("plain")["findings"][0]["fix"]


@pytest.mark.parametrize(
    ("package", "script", "name"),
    [("cupy", "filter_bank.py", "resonate"), ("triton", "gated_norm.py", "gated")],
)
def test_python_programs(tune, package, script, name):
    pytest.importorskip(package)
    tuned = tune("--top", 1, "--", sys.executable, EXAMPLES / script)
    assert output_of(sys.executable, EXAMPLES / script) in tuned.printed
    assert tuned.kernel(name)["verdict"] in FINISHED
    assert any(variant["identical"] for variant in tuned.kernel(name)["variants"])


WITH_RULES = """
import runpy, sys, torch, triton, triton.language, regfit.triton
jit = triton.jit
triton.jit = lambda function: regfit.triton.budget(strict=True, config="regfit.toml")(jit(function))
runpy.run_path(sys.argv[1])
"""
"""Decorates the example's kernel, as its author would."""


@pytest.mark.parametrize(
    ("script", "pattern", "prefix"),
    [("gated_norm.py", "gated_norm", ["-c", WITH_RULES]), ("compiled_norm.py", "triton_*", [])],
    ids=["Triton", "torch.compile"],
)
def test_a_generated_kernel_is_reported_tuned_and_given_its_rule(
    script, pattern, prefix, tmp_path, monkeypatch
):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache" / "triton"))
    printed = output_of(sys.executable, EXAMPLES / script)
    assert regfit.report("cache", kernel=pattern).kernels[0].threads_source == "launch"
    # A variant wins however fast it is, so that there is a rule to save.
    for judge in ("beats", "gains_on"):
        monkeypatch.setattr(f"regfit.tuning.search.{judge}", lambda *_: True)
    monkeypatch.setattr("regfit.tuning.tuner.winner_of", lambda _, finalists: finalists[-1])
    result = regfit.tune([sys.executable, EXAMPLES / script], kernel=pattern, seconds=4)
    best = result.kernels[0].best
    assert best and result.save(), result.kernels[0]
    monkeypatch.setenv("REGFIT_AUDIT_DIR", str(tmp_path / "audit"))
    done = subprocess.run([sys.executable, *prefix, EXAMPLES / script], capture_output=True, text=True)
    assert (done.stdout, "BudgetWarning" in done.stderr) == (printed, False), done.stderr
    assert best.recipe in [json.loads(path.read_text())["recipe"] for path in tmp_path.glob("audit/*/*.json")]


class Saboteur:
    """Supplies one honest candidate, and then one whose PTX was edited after its proof."""

    def __init__(self, old, new):
        self.edit = old, new

    @contextmanager
    def __call__(self, problem):
        honest = next(Builder(problem).build(Job(Stage.KNOBS, 32)))
        assert self.edit[0] in problem.ptx
        cubin = problem.assembler(problem.ptx.replace(*self.edit)).cubin
        self.candidates = [honest, replace(honest, recipe=Recipe(), code=b"wrong", cubin=cubin)]
        yield self

    def build(self, jobs, deadline):
        while self.candidates:
            yield self.candidates.pop(0)


def sabotaged(launches, folder, old, new, tolerance=None):
    with (folder / "output").open("wb") as output:
        tuner = ProgramTuner(
            [launches, "plain"], Settings(tolerance), stdout=output, open_pool=Saboteur(old, new)
        )
        return tuner.run(None, 1), (folder / "output").read_text()


QUARTER = "0f3E800000"


@pytest.mark.parametrize(
    ("constant", "tolerance", "accepted"),
    [("0f3E800001", None, False), ("0f3E800001", 1e-5, True), ("0f3E810000", 1e-5, False)],
)
def test_a_wrong_variant_is_rejected(launches, tmp_path, constant, tolerance, accepted):
    result, printed = sabotaged(launches, tmp_path, QUARTER, constant, tolerance)
    verdicts = {variant.recipe: variant.accepted for variant in result.kernels[0].variants}
    assert verdicts == {"v1: bounds(registers=32)": True, "v1: unchanged": accepted}
    assert printed == output_of(launches, "plain")


def test_a_variant_that_faults_stops_the_program_and_keeps_the_rest(launches, tmp_path):
    result, printed = sabotaged(launches, tmp_path, "ret;", "trap;")
    assert "`v1: unchanged` faulted" in result.findings[0].message
    assert (result.kernels[0].verdict, len(result.kernels[0].variants), printed) == ("unfinished", 1, "")


def test_a_crash_and_a_program_without_launches(tune, launches):
    crashed = tune("--seconds", 2, "--", launches, "plain", "crash")
    assert (crashed.status, crashed.codes()) == (1, ["program-failed"])
    assert crashed.kernel("plain")["verdict"] in FINISHED
    assert "launched no kernel" in tune("--", launches, "nothing").document["error"]


def test_ctrl_c_stops_a_program_that_would_never_end(launches):
    script = f"echo $$; exec '{launches}' forever"
    command = [sys.executable, "-m", "regfit", "tune", "--watch", "0.5", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        pid = int(running.stdout.readline())
        time.sleep(0.5)
        running.send_signal(signal.SIGINT)
        assert "Interrupted" in running.stdout.read()
    assert running.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


SCALE = """
#include <cuda_fp16.h>
struct Far { float **values; int count; };
__constant__ float gain;
extern "C" __global__ void scale(Far far, __half *halves, float offset) {
    float kept[40], sum = offset;
    for (int k = 0; k < 40; ++k) sum += kept[k] = __ldcg(*far.values + threadIdx.x + 256 * k);
    for (int k = 0; k < 40; ++k) (*far.values)[threadIdx.x + 256 * k] = fmaf(kept[k], gain, sum);
    halves[threadIdx.x] = sum;
}
"""


def test_the_python_call_takes_tensors_and_leaves_them_as_they_were():
    torch = pytest.importorskip("torch")
    values, halves = torch.rand(40 * 256, device="cuda"), torch.zeros(256, device="cuda").half()
    table, before = torch.tensor([values.data_ptr()], device="cuda"), values.clone()
    far = np.array([table.data_ptr(), 40], np.uint64)
    tuned = regfit.tune_kernel(
        SCALE, 1, 256, [far, halves, 0.5], variables={"gain": np.float32(3)}, seconds=4
    )
    assert tuned.verdict in FINISHED
    assert {variant.identical for variant in tuned.variants} == {True}
    assert tuned.coverage.changed_bytes >= values.nbytes
    assert torch.equal(values, before)
    assert not halves.any()


@pytest.mark.parametrize(
    ("name", "kind"), [("f64", "float64"), ("f32", "float32"), ("f16", "float16"), ("bf16", "bfloat16")]
)
def test_errors_are_measured_in_each_format(name, kind):
    torch = pytest.importorskip("torch")
    expected = torch.full([100_001], 4, device="cuda", dtype=getattr(torch, kind))
    found, before = expected.clone(), torch.zeros_like(expected)
    found[-1] = 5
    sweeps = Sweeps(LocalDriver(), 0)
    (scale,) = sweeps.scales([Span(expected.data_ptr(), before.data_ptr(), expected.nbytes)], name)
    (error,) = sweeps.errors([Span(found.data_ptr(), expected.data_ptr(), expected.nbytes, scale)], name)
    assert (scale, error) == (4, 1 / 8)
    five, six = (torch.tensor([count], device="cuda") for count in (5, 6))
    assert sweeps.errors([Span(five.data_ptr(), six.data_ptr(), 8, scale)], name)[0] == math.inf
