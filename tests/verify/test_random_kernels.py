import subprocess

import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from support.random_kernels import random_kernel

from regfit.ptx.reader import parse_module


@pytest.mark.parametrize("seed", range(8))
def test_a_kernel_assembles_and_needs_many_registers(seed, tmp_path):
    source = tmp_path / "kernel.ptx"
    source.write_text(random_kernel(seed).ptx)
    command = [
        find_nvidia_binary_utility("ptxas"),
        "-v",
        "-arch=sm_90",
        source,
        "-o",
        tmp_path / "kernel.cubin",
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert int(run.stderr.split("Used ")[1].split()[0]) > 40


def test_a_seed_gives_one_kernel():
    assert random_kernel(3) == random_kernel(3) != random_kernel(4)


def test_size_sets_the_length():
    short, long = (
        len(list(parse_module(random_kernel(1, n).ptx).kernels[0].instructions())) for n in (10, 400)
    )
    assert long > 8 * short


def test_every_feature_occurs():
    kernels = [random_kernel(seed) for seed in range(60)]
    text = "".join(kernel.ptx for kernel in kernels)
    marks = [
        "brx.idx",
        "addc.cc",
        "bar.sync",
        "shfl.sync",
        "ld.global.nc",
        "st.local",
        "%quad.w",
        "call (",
        ".loc",
    ]
    assert [mark for mark in [*marks, "SKIP:", ".reqntid", ".maxntid", "atom."] if mark not in text] == []
    features = set().union(*(kernel.features for kernel in kernels))
    assert features >= {
        "irreducible",
        "unset",
        "early_exit",
        "address_chain",
        "nc_then_store",
        "hoisted_table",
        "common_products",
        "loop",
        "branch",
    }
    assert {sum(extent > 1 for extent in kernel.block) for kernel in kernels} == {1, 2, 3}
