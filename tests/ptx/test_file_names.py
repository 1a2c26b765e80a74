import pytest

import regfit
from regfit.ptx.file_names import source_name


@pytest.mark.parametrize(
    ("spelled", "name"),
    [
        (r"/home/Jos\303\251/k.cu", "/home/José/k.cu"),
        (r"/src/caf\303/251.cu", "/src/café.cu"),
        (r"/caf\303\251/251.cu", "/café/251.cu"),
        (r"C:\\work\\303.cu", r"C:\work\303.cu"),
        (r"/latin\351/k.cu", r"/latin\351/k.cu"),
    ],
)
def test_spellings(spelled, name):
    assert source_name(spelled) == name


def test_a_source_with_accents_in_its_path_is_found_again(tmp_path):
    source = tmp_path / "José" / "café.cu"
    source.parent.mkdir()
    source.write_text("__global__ void k(float* p) { p[threadIdx.x] *= 2; }\n")
    (kernel,) = regfit.explain(source, arch="sm_90").kernels
    for pressure in (kernel.sass, kernel.ptx):
        assert pressure.site.place.file == str(source)
        assert "threadIdx" in pressure.lines[0].text
