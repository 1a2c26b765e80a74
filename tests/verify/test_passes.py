"""Each pass, on random kernels: the rewrite must be proved, and must give the same bits when it is run."""

import re

import pytest
from support.interpreter import first_difference, run
from support.rewrites import samples
from verify.fusing import fused

import regfit
from regfit.rewrite.pin import Pin
from regfit.search.recipe import Recipe
from regfit.verify import Unproved, verify_module

SEEDS = 6
BOUNDS = "bounds(registers=64, threads={threads})"
WIDE = {"size": 10}
SMALL = {"size": 10, "narrow": True}
HELD = {"size": 6, "narrow": True, "long_lives": True}
FLOATS, INTEGERS = HELD | {"having": "held_floats"}, HELD | {"having": "held_integers"}
DIVIDING = SMALL | {"divides": True, "having": "divisions"}
OPEN = {"size": 6, "narrow": True, "open_rounding": True}
FRAMES = {"size": 5, "narrow": True, "local_arrays": True}
EVERYTHING = (
    "coherent; sink(target={target}); remat(target={target}); remat(target={target}, floats); "
    "remat(target={target}, loads, floats, constants, factors); schedule(target={target}); immediates; "
    "prefetch(ahead=2); demote(target={target}, threads={threads}, room=32768, padded); fence(spacing=20)"
)
CASES = {
    # The kernels, the steps, and the steps beside which those must make a difference.
    "exact": (OPEN, "exact(callees)", "unchanged"),
    "coherent": (SMALL | {"having": "nc_then_store"}, "coherent", "unchanged"),
    "coherent-all": (SMALL, "coherent(all, callees)", "coherent"),
    "sink": (HELD, "sink(target={target})", "unchanged"),
    "remat": (INTEGERS, "remat(target={target})", "unchanged"),
    "remat-loads": ({"size": 1}, "remat(target={target}, loads)", "remat(target={target})"),
    "remat-floats": (FLOATS, "remat(target={target}, floats)", "remat(target={target})"),
    "remat-constants": (INTEGERS, "remat(target={target}, constants)", "remat(target={target})"),
    "remat-factors": (FLOATS, "remat(target={target}, floats, factors)", "remat(target={target}, floats)"),
    "schedule": (SMALL, "schedule(target={target})", "unchanged"),
    "schedule-frames": (FRAMES, "schedule(target=8)", "unchanged"),
    "immediates": (HELD, "immediates", "unchanged"),
    "prefetch": (SMALL, "prefetch(ahead=2)", "unchanged"),
    "demote": (SMALL, f"demote(target=12, threads={{threads}}, room=32768, padded); {BOUNDS}", BOUNDS),
    "demote-cramped": (WIDE, f"demote(target=20, threads={{threads}}, room=2048, padded); {BOUNDS}", BOUNDS),
    "demote-dynamic": (
        SMALL,
        f"demote(target=16, threads={{threads}}, room=32768, behind=4); {BOUNDS}",
        BOUNDS,
    ),
    "expect": (SMALL, "expect(blockDim.x={threads})", "unchanged"),
    "reciprocals": (DIVIDING, "reciprocals", "unchanged"),
    "reciprocals-everything": (DIVIDING, f"reciprocals; {EVERYTHING}; no-allocate; {BOUNDS}", BOUNDS),
    "no-allocate": (SMALL, "no-allocate", "unchanged"),
    "fence": (SMALL, "fence(spacing=6)", "unchanged"),
    "bounds": (OPEN, "bounds(registers=32, threads={threads}, blocks=2)", "unchanged"),
    "smem-spilling": (OPEN, "smem-spilling", "unchanged"),
    "no-smem-spilling": (OPEN, "smem-spilling; no-smem-spilling", "smem-spilling"),
    "everything": (HELD, f"{EVERYTHING}; {BOUNDS}", BOUNDS),
}


def prove(kernel, recipe):
    name, variants = kernel.kernel.name, kernel.variants
    verify_module(variants.original, variants.module(recipe), [name], {name: recipe.reserved})


@pytest.mark.parametrize("case", CASES)
def test_a_pass_is_proved_and_keeps_the_results(case):
    options, steps, baseline = CASES[case]
    kernels, changed = samples(SEEDS, **options), 0
    for kernel in kernels:
        recipe = kernel.recipe(steps)
        if (ptx := kernel.text(recipe)) != kernel.text(kernel.recipe(baseline)):
            print(f"{kernel.origin} after {recipe}")
            assert kernel.difference(ptx, recipe.dynamic_bytes) is None
            prove(kernel, recipe)
            changed += 1
    assert changed >= len(kernels) / 2


def test_every_step_that_changes_ptx_is_tried():
    with pytest.raises(regfit.RegfitError) as error:
        Recipe.parse("v1: unknown")
    known = set(str(error.value).partition("the steps are ")[2].split(", "))
    kernel = samples(1, **OPEN)[0]
    tried = {step.name for _, steps, _ in CASES.values() for step in kernel.recipe(steps).passes}
    # `pin` is run below, and the passes for frames in tests/rewrite/test_frame.py.
    assert known - tried == {"pin", "frame", "in-place", "register-usage"}


def test_pin_fuses_just_the_chosen_pairs():
    kernels, changed, refusals = samples(2 * SEEDS, **OPEN), 0, []
    for kernel in kernels:
        print(kernel.origin)
        choices, described = fused(kernel.kernel.ptx, (min, max)[kernel.seed % 2])
        recipe, expected = Recipe((Pin(choices),)), run(described, **kernel.launch)
        assert first_difference(expected, run(kernel.text(recipe), **kernel.launch, junk=1)) is None
        changed += first_difference(expected, kernel.expected) is not None
        try:
            prove(kernel, recipe)
        except Unproved as error:
            refusals.append(str(error))
    assert changed >= len(kernels) / 2
    # In a long run, a few kernels have equal sums under other names, which these choices settle in two ways.
    assert len(refusals) <= len(kernels) // 20, refusals


def test_what_fit_picks_is_proved_and_keeps_the_results(tmp_path):
    original, fitted = tmp_path / "original.ptx", tmp_path / "fitted.ptx"
    kernels, moved = samples(2, **FLOATS | {"size": 2}), 0
    for kernel in kernels:
        # The interpreter fuses nothing, so ptxas must not either.
        original.write_text(re.sub(r"\b(add|mul)\.f", r"\1.rn.f", kernel.kernel.ptx))
        result = regfit.fit(original, arch="sm_90", registers=24, threads=kernel.threads, allow_spills=True)
        result.write(fitted)
        print(f"{kernel.origin} after {result.kernels[0].recipe}")
        assert kernel.difference(result.ptx) is None
        assert regfit.verify(original, fitted).proved
        moved += bool(re.search("sink|remat|schedule|demote", result.kernels[0].recipe))
    assert moved >= len(kernels) / 2
