import pytest

from regfit.toolchain.patterns import matches_kernel

NAME, DEMANGLED = "_ZN2ns5scaleILi4EEEvPf", "void ns::(anonymous namespace)::scale<4, a::b>(float*, int [2])"


@pytest.mark.parametrize(
    "pattern", ["*", NAME, "_ZN2ns*", DEMANGLED, "scale", "sca*", "ns::scale", "scale<4, a::b>", "*float*"]
)
def test_a_kernel_is_found_by_any_usual_spelling(pattern):
    assert matches_kernel(pattern, NAME, DEMANGLED)


@pytest.mark.parametrize("pattern", ["", "sca", "ns", "b", "Scale", "scale<5*", "float"])
def test_a_part_of_a_name_is_not_enough(pattern):
    assert not matches_kernel(pattern, NAME, DEMANGLED)
