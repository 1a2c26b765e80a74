import pytest

from regfit.toolchain import demangle


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("_Z5scalePf", "scale(float*)"),
        ("_Z4tileILi4EdEvPT0_", "void tile<4, double>(double*)"),
        ("__nv_static_24__997e5e0d_4_a_cu__Z1fPfi__Z2k2Pfi", "k2(float*, int)"),
        (
            "__nv_static_24__997e5e0d_4_a_cu__Z1fPfi__ZN35_GLOBAL__N__997e5e0d_4_a_cu__Z1fPfi2k3Ev",
            "(anonymous namespace)::k3()",
        ),
    ],
)
def test_mangled_names(name, expected):
    assert demangle([name]) == {name: expected}


def test_other_names_stay():
    names = [
        "add_kernel",
        "f",
        "i",
        "",
        "_Z",
        "_Zebra",
        "_Run",
        "__nv_static_99_short",
        "_Z1\udcff",
        "_Z1f\0",
    ]
    assert demangle(names) == {name: name for name in names}
