from regfit.config.fingerprint import fingerprint
from regfit.ptx.reader import parse_module
from regfit.toolchain import compile_to_ptx

PTX = """\
.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 out) .maxntid 128
{
    .reg .b64 %rd<2>;
    ld.param.u64 %rd1, [out];
again:
    st.global.u32 [%rd1], 7;
    bra again;
}
"""
SOURCE = """
namespace {
__device__ __noinline__ float half(float x) { return x * 0.5f; }
__global__ void k(float* x, int n) {
  __shared__ float tile[32];
  for (int i = 0; i < n; ++i) { tile[i] = half(x[i]); __syncthreads(); x[i] = tile[n - i]; }
}
}
void launch() { k<<<1, 1>>>(0, 0); }
"""


def of_text(ptx):
    return fingerprint(parse_module(ptx), "k")


def test_the_digest_never_changes():
    """Users' files hold digests, and a change would make all their recipes stale."""
    assert of_text(PTX) == "44c62abdce60"


def test_code_and_bounds_count_but_layout_does_not():
    assert of_text(PTX.replace("    ", "/* note */\t").replace(", ", ",")) == of_text(PTX)
    changed = [PTX.replace(old, new) for old, new in (("7", "8"), ("u32", "u16"), ("128", "256"))]
    assert len({of_text(ptx) for ptx in (PTX, *changed)}) == 4


def test_another_checkout_line_information_and_neighbours_do_not_count(nvcc, tmp_path):
    def of_source(name, source, *flags):
        (tmp_path / name).write_text(source)
        module = parse_module(compile_to_ptx(nvcc, tmp_path / name, "sm_80", flags).ptx)
        return fingerprint(module, next(k.name for k in module.kernels if "GLOBAL__N" in k.name))

    neighbour = "__global__ void first(int* x) { while (*x) x += *x; }\n"
    original = of_source("a.cu", SOURCE)
    assert of_source("b.cu", neighbour + SOURCE, "-lineinfo") == original
    assert of_source("a.cu", SOURCE.replace("0.5f", "0.25f")) != original
