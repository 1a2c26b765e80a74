"""Each thread multiplies its own 2048-bit number by a constant, several times over."""

import numpy as np

from benchmarks.sources.bignum import LIMBS
from benchmarks.workloads.launch import PERIOD, Launch, Role, given

BLOCK = (128, 1, 1)


def multiply(rng: np.random.Generator, small: bool) -> Launch:
    blocks, rounds = (2, 2) if small else (4096, 8)
    limbs = rng.integers(1, 2**32, PERIOD, dtype=np.uint32)
    numbers = given("x", limbs, blocks * BLOCK[0] * LIMBS, Role.IN_PLACE)
    return Launch(grid=(blocks, 1, 1), arguments=(numbers, np.uint32(rounds)))
