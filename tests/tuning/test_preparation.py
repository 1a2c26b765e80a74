"""Where a kernel's PTX is found, and which candidates are built."""

import json
import math
import re
import struct
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.kernels import HEADER, TABLE, entry, loads_then_store

from regfit.budget import Budget
from regfit.errors import InputError
from regfit.hardware import architecture
from regfit.measure.hazards import Unreplayable
from regfit.measure.launch import Shape
from regfit.measure.process import Image
from regfit.ptx.declarations import parse_declaration
from regfit.ptx.reader import parse_module
from regfit.rewrite.expect import Expect
from regfit.search.goal import goal_for
from regfit.search.space import Point, Space
from regfit.search.variants import Variants
from regfit.toolchain import assemble, compile_to_ptx, find_tool
from regfit.tuning.candidates import Builder, Job, Stage
from regfit.tuning.general_body import with_guard_reversed
from regfit.tuning.kernels import memory_of, packed
from regfit.tuning.limits import LaunchLimits, Original, SeenLaunches, launch_limits
from regfit.tuning.profile import Identity, PtxLocations
from regfit.tuning.settings import Settings
from regfit.tuning.sources import Source, find_source, target_of
from regfit.tuning.workers import workers_for
from regfit.verify import Unproved

HOPPER = architecture("sm_90")
KERNEL = Path(__file__).with_name("pretend") / "advance.cu"


def shape(threads, dynamic=0):
    return Shape((10, 1, 1), (threads, 1, 1), dynamic)


@pytest.fixture(scope="module")
def ptx(nvcc):
    return compile_to_ptx(nvcc, KERNEL, "sm_90").ptx


@pytest.fixture
def problem_of(ptx, ptxas):
    def make(launch, text=ptx, flags=(), fixed=True, **changes):
        module, source = parse_module(text, "k"), Source(text, flags=flags)
        return replace(
            target_of(
                module, "advance", source, ptxas, HOPPER, launch, Settings(fixed_launches=fixed)
            ).problem,
            **changes,
        )

    return make


def seen(threads, *dynamic, **others):
    return SeenLaunches(threads, frozenset(dynamic or [0]), **others)


def test_caps_go_both_ways_and_allow_every_launch(problem_of):
    assert problem_of(shape(256)).caps() == [255, 128, 80, 64, 48, 40, 32]
    assert problem_of(shape(256), seen=seen(1024)).caps() == [64, 48, 40, 32]
    assert problem_of(shape(256, 100_000)).caps() == [255, 128]
    # With its 56 registers, the original could launch 1,024 threads.
    free = problem_of(shape(256), fixed=False)
    assert (free.caps(), free.caps(narrows=True)[0]) == ([64, 48, 40, 32], 255)


@pytest.mark.parametrize(
    ("original", "launches", "kept", "fixed"),
    [
        (Original(96, 0, None, False), seen(128), (640, 0), (128, 0)),
        (Original(40, 0, 512, False), seen(128, 4096), (512, 4096), (512, 4096)),
        (Original(255, 0, None, True), seen(256, 4096), (256, None), (256, 4096)),
        (Original(255, 64, None, False), seen(256, opt_in=232_448), (256, 232_384), (256, 232_384)),
        # The smaller launch may come before the host has opted in.
        (Original(255, 0, None, True), seen(256, 40_000, 80_000), (256, None), (256, None)),
    ],
)
def test_the_launches_to_keep(original, launches, kept, fixed):
    assert launch_limits(HOPPER, original, launches, fixed=False) == LaunchLimits(*kept)
    assert launch_limits(HOPPER, original, launches, fixed=True) == LaunchLimits(*fixed)


def test_a_cooperative_grid_keeps_its_resident_blocks(problem_of):
    problem = problem_of(shape(256), seen=seen(256, is_cooperative=True))
    assert problem.caps() == [56, 48, 40, 32]
    assert problem.keeps_launches(40, 1024, narrows=False)
    assert not problem.keeps_launches(64, 0, narrows=False)
    assert not problem.keeps_launches(40, 40_000, narrows=False)


def test_candidates_are_bounded_by_the_largest_launch(problem_of):
    builder = Builder(problem_of(shape(128), seen=seen(512, 44 << 10)))
    built = [*builder.build(Job(Stage.NEAR, 32, Point(margin=6)))]
    assert {candidate.point.guards_slots for candidate in built} == {False, True}
    assert any(candidate.figures.shared_bytes for candidate in built)
    for candidate in built:
        limit = (
            ", threads=512" if candidate.figures.shared_bytes and not candidate.point.guards_slots else ")"
        )
        assert f"bounds(registers=32{limit}" in str(candidate.recipe)
        assert candidate.figures.shared_bytes <= 4 << 10


def test_attributes_are_those_that_the_language_accepts(problem_of, ptx):
    def attributes(problem, cap=40):
        return {candidate.attribute for candidate in Builder(problem).build(Job(Stage.KNOBS, cap))} - {None}

    assert attributes(problem_of(shape(256))) == {"__maxnreg__(40)", "__launch_bounds__(256, 6)"}
    assert attributes(problem_of(shape(256), is_triton=True)) == {"maxnreg=40"}
    free = problem_of(shape(256), fixed=False)
    assert attributes(free, 32) == {"__maxnreg__(32)", "__launch_bounds__(1024, 2)"}
    assert attributes(problem_of(shape(256), is_template=True)) == {"__maxnreg__(40)"}
    bounded = ptx.replace(")\n{", ")\n.maxntid 256, 1, 1\n{", 1)
    assert attributes(problem_of(shape(256), bounded)) == {"__launch_bounds__(256, 6)"}


def test_no_cap_is_tried_on_a_load_that_ptxas_could_move_behind_its_store(problem_of, ptx):
    built = [
        *Builder(problem_of(shape(256), ptx.replace("ld.global.cg", "ld.global.nc"))).build(
            Job(Stage.KNOBS, 40)
        )
    ]
    assert {(str(c.recipe).split(";")[0], c.attribute) for c in built} == {("v1: coherent", None)}


def test_a_plain_cap_that_moves_a_load_is_tried_again_with_plain_loads(problem_of):
    body = loads_then_store(52)
    built = Builder(problem_of(shape(256), HEADER + entry(body, "advance"))).build(Job(Stage.KNOBS, 24))
    recipes = [str(candidate.recipe) for candidate in built]
    assert "v1: bounds(registers=24)" not in recipes
    assert "v1: coherent(all); bounds(registers=24)" in recipes


def test_no_flag_is_offered_that_would_change_another_kernel(problem_of):
    built = [*Builder(problem_of(shape(256), is_alone=False)).build(Job(Stage.KNOBS, 40))]
    assert built
    assert not any(candidate.recipe.ptxas_flags for candidate in built)


def test_nothing_unproved_is_handed_over(problem_of, monkeypatch):
    def refuse(self, recipe):
        raise Unproved("no")

    monkeypatch.setattr(Variants, "prove", refuse)
    assert not [*Builder(problem_of(shape(256))).build(Job(Stage.KNOBS, 40))]


def test_code_that_a_simpler_recipe_has_given_is_not_checked_again(problem_of, monkeypatch):
    def built(cap, before=()):
        builder = Builder(problem_of(shape(256)))
        builder.simplest = {candidate.code: candidate.complexity for candidate in before}
        return [*builder.build(Job(Stage.KNOBS, cap))]

    first = sorted(built(40), key=lambda candidate: candidate.complexity, reverse=True)
    assert {c.code for c in built(40, [replace(c, narrows=True) for c in first])} == {c.code for c in first}
    monkeypatch.delattr(Variants, "prove")
    assert first and not built(40, first)


@pytest.mark.parametrize("cap", [None, 40])
def test_passes_for_speed_are_tried_by_tune_alone(problem_of, ptx, cap):
    builder = Builder(problem_of(shape(256), ptx.replace("\tst.f32", "\tst.global.f32")))
    recipes = [str(candidate.recipe) for candidate in builder.build(Job(Stage.SPEED, cap))]
    assert "v1: no-allocate" + "; bounds(registers=40)" * bool(cap) in recipes
    untimed = Space(builder.kernel, goal_for(builder.kernel, Budget(registers=40)))
    points = [*untimed.seeds(), *untimed.near(Point())]
    assert points and not any(step.is_for_speed for point in points for step in point.steps)


@pytest.mark.parametrize("job", [Job(Stage.UNCAPPED), Job(Stage.KNOBS, 40), Job(Stage.SEEDS, 40, None, 1, 5)])
def test_a_split_job_builds_each_recipe_once(problem_of, job):
    problem = problem_of(shape(256))
    whole = [candidate.recipe for candidate in Builder(problem).build(job)]
    parts = [[candidate.recipe for candidate in Builder(problem).build(part)] for part in job.split(3)]
    assert sum(map(bool, parts)) > 1
    assert [recipe for part in parts for recipe in part] == whole


def test_one_job_is_shared_among_the_cores(problem_of, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(3))
    problem, job = problem_of(shape(256)), Job(Stage.KNOBS, 40)
    with workers_for(problem) as pool:
        codes = {candidate.code for candidate in pool.build([job], math.inf)}
        assert len(pool._workers) == 3
    assert codes == {candidate.code for candidate in Builder(problem).build(job)}


def test_relocatable_candidates_are_linked(problem_of):
    (first, *_) = Builder(problem_of(shape(256), flags=("-c",))).build(Job(Stage.UNCAPPED))
    assert struct.unpack_from("<H", first.cubin, 16) == (2,)  # an ELF executable


def test_ptx_is_found_in_a_fatbin_at_an_offset_and_as_text(nvcc, ptx, tmp_path):
    subprocess.run([nvcc.path, "-arch=sm_90", "-fatbin", "-Xptxas", "-O2", KERNEL], cwd=tmp_path, check=True)
    (tmp_path / "app").write_bytes(bytes(40) + (tmp_path / "advance.fatbin").read_bytes() + b"more")
    source = find_source(Identity("advance", Image(tmp_path / "app", 40)), HOPPER, PtxLocations())
    assert (source.arch, ".entry advance" in source.ptx, bool(source.cubin)) == ("sm_90", True, True)
    assert "2" in "".join(source.flags)
    (tmp_path / "text").write_text(ptx + "\0")
    assert find_source(Identity("advance", Image(tmp_path / "text")), HOPPER, PtxLocations()) == Source(ptx)


def test_tritons_cache_gives_the_ptx_of_the_very_cubin_that_was_loaded(ptx, ptxas, tmp_path):
    texts = {"one": ptx, "two": ptx.replace(")\n{", ")\n.maxnreg 40\n{", 1)}
    for key, text in texts.items():
        (tmp_path / key).mkdir()
        (tmp_path / key / "advance.ptx").write_text(text)
        (tmp_path / key / "advance.json").write_text(json.dumps({"num_warps": 4}))
        (tmp_path / key / "advance.cubin").write_bytes(cubin := assemble(ptxas, text, "sm_90").cubin)
    (tmp_path / "loaded").write_bytes(cubin)
    identity = Identity("advance", Image(tmp_path / "loaded"))
    source = find_source(identity, HOPPER, PtxLocations({tmp_path}, {ptxas.path}))
    assert (source.ptx, source.is_triton, source.ptxas.path) == (texts["two"], True, ptxas.path)
    with pytest.raises(Unreplayable, match="without PTX"):
        find_source(identity, HOPPER, PtxLocations())


def test_triton_kernels_are_built_with_tritons_own_flags(ptx, tmp_path):
    nvidia = Path(pytest.importorskip("triton.backends.nvidia.compiler").__file__).parent
    tool = find_tool("ptxas", nvidia / "bin" / "ptxas")
    ptx = ptx.replace(".version 9.0", ".version 8.0")
    (tmp_path / "advance.ptx").write_text(ptx)
    (tmp_path / "advance.json").write_text(json.dumps({"num_warps": 4, "ptx_options": "--regfit=r40@1 -O2"}))
    (tmp_path / "advance.cubin").write_bytes(assemble(tool, ptx, "sm_90").cubin)
    identity = Identity("advance", Image(tmp_path / "advance.cubin"))
    source = find_source(identity, HOPPER, PtxLocations(triton_tools={tool.path}))
    assert source.flags == ("-lineinfo", "-O2", "--regAllocOptLevel=2")
    assert assemble(source.ptxas, source.ptx, "sm_90", source.flags).cubin


def on_gpu(array):
    return SimpleNamespace(__cuda_array_interface__=array.__array_interface__)


def parameters(*declarations):
    return [parse_declaration(f".param {text}")[0] for text in declarations]


def test_arguments_take_the_size_of_their_parameters():
    array = np.zeros(4)
    wanted = parameters(".u64 a", ".u32 b", ".f32 c", ".b64 d", ".f64 e", ".align 4 .b8 f[8]", ".u64 g")
    values = packed([on_gpu(array), -2, 3, 0.5, np.float64(2), np.int32([1, 2]), None], wanted)
    assert b"".join(values) == struct.pack("<QifddiiQ", array.ctypes.data, -2, 3, 0.5, 2, 1, 2, 0)


@pytest.mark.parametrize(
    ("argument", "declaration", "message"),
    [
        (np.float64(1), ".f32 x", "has 8 bytes, but its parameter has 4"),
        (1 << 40, ".u32 x", "too big"),
        (0.5, ".u32 x", "is a float"),
        (np.zeros(9), ".u64 x", "host memory"),
        (np.zeros(1), ".u64 x", "host memory"),
        ("text", ".u64 x", "a str is no GPU array"),
        (1, ".b8 x[8]", "is a structure"),
    ],
)
def test_an_argument_that_does_not_suit_its_parameter_is_named(argument, declaration, message):
    with pytest.raises(InputError, match=f"argument 1 .*{message}"):
        packed([argument], parameters(declaration))


def test_the_memory_of_a_view_covers_all_its_elements():
    whole = np.zeros((6, 10), np.float32)
    for view in (whole, whole.T, whole[1:5:2, ::-3], whole[2], whole[::-1, 4]):
        low, high = np.lib.array_utils.byte_bounds(view)
        assert memory_of(on_gpu(view))[:2] == (low, high - low)


def frame_steps(problem, job):
    built = Builder(problem).build(job)
    return {str(c.point.frame): c for c in built if c.point and c.point.frame}


def test_by_default_a_frame_moves_for_the_usual_block_and_any_block_launches(problem_of):
    body = TABLE.replace("[32]", "[96]").replace("%r1, 7;", "%r1, %r0;")
    problem = problem_of(shape(256), HEADER + entry(body, "advance"), fixed=False)
    for job in (Job(Stage.UNCAPPED), Job(Stage.KNOBS, 32)):
        built = frame_steps(problem, job)
        assert built.keys() == {"in-place", "frame(threads=256, fallback)"}
        assert [c.figures.shared_bytes for c in built.values()] == [0, 96 * 256]
        assert all(
            c.is_rewritten and "threads" not in str(c.recipe).partition("bounds")[2] for c in built.values()
        )


def test_of_a_large_frame_the_busiest_array_moves(problem_of):
    body = """    .local .align 4 .b8 __local_depot0[4160];
        mov.u64 %rd2, __local_depot0; add.u64 %rd3, %rd2, 0; add.u64 %rd4, %rd2, 4096;
        mad.wide.u32 %rd5, %r0, 4, %rd3; st.local.u32 [%rd5], %r0; mov.u32 %r1, 0;
        TOP: mad.wide.u32 %rd6, %r1, 4, %rd4; st.local.u32 [%rd6], %r1;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, %r0; @%p1 bra TOP;
        mad.wide.u32 %rd7, %r0, 8, %rd4; ld.local.u32 %r2, [%rd7]; st.global.u32 [%rd1], %r2;"""
    built = frame_steps(problem_of(shape(128), HEADER + entry(body, "advance")), Job(Stage.KNOBS, 32))
    assert built.keys() == {"frame(threads=128, start=4096, size=64)"}


def test_by_default_slots_are_for_the_usual_block_behind_a_guard(problem_of):
    problem = problem_of(shape(128), fixed=False)
    built = [c for c in Builder(problem).build(Job(Stage.SEEDS, 32, None, 0, 5)) if c.figures.shared_bytes]
    assert built
    for candidate in built:
        assert re.search(
            r"demote\(target=\d+, threads=128, .*guarded\).*bounds\(registers=32\)", str(candidate.recipe)
        )
        assert dict(candidate.recipe.expected) == {"blockDim.x": 128, "blockDim.y": 1, "blockDim.z": 1}


def test_the_general_body_is_timed_with_the_guard_reversed(problem_of):
    problem = problem_of(shape(128))
    (candidate,) = Builder(problem).build(Job(Stage.KNOBS, 64, Point(expect=Expect((("blockDim.x", 128),)))))
    reversed_, count = re.subn(r"@!(\S+\s+bra\.uni\s+\$L__general)", r"@\1", candidate.ptx)
    assert count == 1
    assert with_guard_reversed(problem, candidate) == problem.assembler(reversed_).cubin != candidate.cubin
