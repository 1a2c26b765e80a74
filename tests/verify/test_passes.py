"""The checker against what the passes really produce."""

import random

import pytest
from verify.interpreter import Thread
from verify.mutations import mutate

from regfit.verify import Unproved, verify, verify_module


@pytest.mark.parametrize("steps", ["sink", "remat", "schedule", "prefetch", "demote", "fence", "all"])
def test_random_kernels_are_proved_after_each_pass(rewrite, steps):
    changed = 0
    for seed in range(12):
        kernel, original, rewritten = rewrite(seed, 25, steps)
        verify_module(original, rewritten, [kernel.name])
        before, after = (
            [s.name for s in m.function(kernel.name).instructions()] for m in (original, rewritten)
        )
        changed += before != after
    assert changed >= 6


@pytest.mark.parametrize("seed", range(4))
def test_a_mutant_is_proved_only_if_it_behaves_the_same(rewrite, seed):
    kernel, original, rewritten = rewrite(seed, 10, "all")
    function = rewritten.function(kernel.name)

    def behaviour(candidate):
        return [Thread(candidate, kernel.block, inputs).run() for inputs in range(3)]

    expected, generator = behaviour(function), random.Random(seed)
    proved, refused = [], []
    for _ in range(50):
        mutant, change = mutate(function, generator)
        try:
            verify(original, rewritten.with_functions(mutant), kernel.name)
        except Unproved:
            refused.append(mutant)
        else:
            proved.append(mutant)
            assert behaviour(mutant) == expected, change
    assert proved
    assert any(behaviour(mutant) != expected for mutant in refused), "the interpreter sees no fault"
