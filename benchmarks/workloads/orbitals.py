"""gpu4pyscf's Gaussian orbitals with their derivatives to the fourth order, on a molecular grid."""

import numpy as np

from benchmarks.workloads.launch import Array, Launch, Struct, given, output, uniform

BLOCK = (256, 1, 1)
DERIVATIVES = 35
PRIMITIVES = 4
ATOMS = 8
MOST_ORBITALS = 72


def shells(rng: np.random.Generator, small: bool, *, functions: int) -> Launch:
    """`functions` is the number of orbitals in one shell, which the kernel's angular momentum fixes."""
    points, count = (512, 2) if small else (32_768, MOST_ORBITALS // functions)
    orbitals = count * functions
    # `env` holds every shell's exponents, then every shell's coefficients.
    exponents = rng.uniform(0.1, 1.5, count * PRIMITIVES)
    coefficients = rng.uniform(0.2, 1.0, count * PRIMITIVES)
    starts = np.arange(count, dtype=np.int32) * PRIMITIVES
    first_shell = 0
    offsets: tuple[Array | np.generic, ...] = (
        *map(np.int32, (points, count, orbitals, first_shell, PRIMITIVES)),
        given("ao_loc", np.arange(count + 1, dtype=np.int32) * functions),
        given("bas_indices", rng.permutation(count).astype(np.int32)),
        np.float64(0.5),
        uniform("gridx", rng, 3 * points, -2, 2),
        output("data", DERIVATIVES * orbitals * points),
    )
    environment = (
        np.int32(ATOMS),
        np.int32(count),
        given("bas_atom", rng.integers(ATOMS, size=count, dtype=np.int32)),
        given("bas_exp", starts),
        given("bas_coeff", starts + exponents.size),
        given("env", np.concatenate([exponents, coefficients])),
        uniform("atom_coordx", rng, 3 * ATOMS, -1, 1),
    )
    return Launch(grid=(points // BLOCK[0], count, 1), arguments=(Struct(offsets), Struct(environment)))
