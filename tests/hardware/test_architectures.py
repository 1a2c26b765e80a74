import re
import subprocess

import pytest

from regfit.errors import InputError
from regfit.hardware import architecture


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("sm_90", "sm_90"),
        ("sm_90a", "sm_90a"),
        ("sm_100f", "sm_100f"),
        ("compute_90", "sm_90"),
        ("90", "sm_90"),
        ("9.0", "sm_90"),
        ("12.0a", "sm_120a"),
        ("SM86", "sm_86"),
        ("2.1", "sm_21"),
    ],
)
def test_spellings(spelling, name):
    assert architecture(spelling).name == name


def test_a_suffix_changes_only_the_name():
    arch = architecture("sm_100f")
    assert (arch.number, arch.suffix) == (100, "f")
    assert vars(arch) | {"name": "sm_100"} == vars(architecture("sm_100"))


@pytest.mark.parametrize("spelling", ["", "9", "sm_91", "sm_86a", "sm_90f", "gfx90a", "1.00", "sm_90 -g"])
def test_an_unknown_name_lists_the_known_ones(spelling):
    with pytest.raises(InputError, match=r"unknown architecture.*sm_20.*sm_121"):
        architecture(spelling)


def test_every_architecture_of_this_ptxas_is_known(ptxas):
    manual = subprocess.run([ptxas.path, "--help"], capture_output=True, text=True, check=True).stdout
    names = set(re.findall(r"'(sm_\w+)'", manual))
    assert "sm_90" in names
    assert {architecture(name).name for name in names} == names
