"""One stream-and-collide step of a D3Q27 lattice Boltzmann method, on a cube with one ghost layer."""

import math

import numpy as np

from benchmarks.workloads.launch import Launch, output, uniform

BLOCK = (128, 1, 1)
DIRECTIONS = 27
RELAXATION_RATE = 1.8


def step(rng: np.random.Generator, small: bool) -> Launch:
    n = 10 if small else 194
    inner = n - 2
    size = DIRECTIONS * n**3
    # lbmpy stores each population's distance from the fluid at rest; the smallest rest value is 1/216.
    source = uniform("src", rng, size, -1e-3, 1e-3)
    target = output("dst", size, unwritten=size - DIRECTIONS * inner**3)
    shape_and_strides = map(np.int64, (n, n, n, 1, n, n**2, n**3))
    return Launch(
        grid=(math.ceil(inner / BLOCK[0]), inner, inner),
        arguments=(target, source, *shape_and_strides, np.float64(RELAXATION_RATE)),
    )
