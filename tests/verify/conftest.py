import math

import pytest
from support.random_kernels import random_kernel

from regfit.ptx.reader import parse_module
from regfit.search.recipe import Recipe
from regfit.search.variants import Variants


@pytest.fixture
def rewrite():
    """Gives a random kernel, its module, and that module after some passes."""

    def apply(seed, size, steps):
        kernel = random_kernel(seed, size)
        module = parse_module(kernel.ptx)
        threads, target = math.prod(kernel.block), (8, 24, 40, 60)[seed % 4]
        passes = {
            "sink": f"sink(target={target})",
            "remat": f"remat(target={target}, loads, floats)",
            "schedule": f"schedule(target={target})",
            "prefetch": "prefetch(ahead=2)",
            "demote": f"demote(target={target}, threads={threads}, room=32768, padded)",
            "fence": "fence(spacing=20)",
        }
        chosen = [text for name, text in passes.items() if steps in (name, "all")]
        recipe = Recipe.parse(f"v1: {'; '.join(chosen)}; bounds(registers=64, threads={threads})")
        return kernel, module, Variants(module, kernel.name).module(recipe)

    return apply
