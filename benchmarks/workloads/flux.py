"""PyFR's Navier-Stokes flux with fused gradients, on slightly distorted third-order hexahedra."""

import itertools

import numpy as np

from benchmarks.workloads.launch import PERIOD, Launch, Role, given, output, uniform

# Threads along x take elements, and threads along y share out an element's points.
BLOCK = (32, 8, 1)
# A row of a PyFR matrix is laid out as [element // LANES][variable][element % LANES].
LANES = 32
DIMENSIONS = 3
VARIABLES = 5


def navier_stokes(rng: np.random.Generator, small: bool) -> Launch:
    elements = 64 if small else 65_536
    groups = elements // LANES
    nodes, _ = np.polynomial.legendre.leggauss(4)
    points = np.array([point[::-1] for point in itertools.product(nodes, repeat=DIMENSIONS)])
    corners = np.array([corner[::-1] for corner in itertools.product((-1, 1), repeat=DIMENSIONS)])
    vertices = 0.5 * corners[:, None, :, None] + rng.uniform(-0.1, 0.1, (8, groups, DIMENSIONS, LANES))

    # Density, three momenta and energy, in ranges that keep the pressure positive.
    low = np.array([0.8, -0.3, -0.3, -0.3, 2.0])[:, None]
    high = np.array([1.2, 0.3, 0.3, 0.3, 3.0])[:, None]
    states = rng.uniform(low, high, (6247, VARIABLES, LANES))

    row = VARIABLES * elements
    scalars = len(points) * row
    vectors = DIMENSIONS * scalars
    return Launch(
        grid=(groups, 1, 1),
        arguments=(
            np.int32(len(points)),
            np.int32(elements),
            uniform("artvisc", rng, elements, 1e-4, 1e-3),
            np.int32(elements),
            output("f", vectors),
            np.int32(row),
            given("gradu", rng.uniform(-1, 1, PERIOD), vectors, Role.IN_PLACE),
            np.int32(row),
            given("u", states, scalars),
            np.int32(row),
            given("upts", points),
            np.int32(DIMENSIONS),
            given("verts", vertices),
            np.int32(DIMENSIONS * elements),
        ),
    )
