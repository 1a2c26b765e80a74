import pytest

from regfit.toolchain import Diagnostic, FunctionUsage, assemble, compile_to_ptx, parse_ptxas_log

WHOLE_PROGRAM = """\
ptxas warning : Stack size for entry function 'a' cannot be statically determined
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'a' for 'sm_86'
ptxas info    : Function properties for a
    160 bytes stack frame, 4 bytes spill stores, 8 bytes spill loads
ptxas info    : Used 58 registers, used 1 barriers, 440 bytes cumulative stack size, 400 bytes smem
ptxas info    : Compile time = 17.371 ms
ptxas info    : Function properties for f
    280 bytes stack frame, 100 bytes spill stores, 200 bytes spill loads
ptxas info    : Compiling entry function 'b' for 'sm_86'
ptxas info    : Function properties for b
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 39 registers, 364 bytes cmem[0]
"""

CALLS = """
extern "C" __noinline__ __device__ int walk(int* p, int n) { return n ? p[n] * walk(p, n - 1) + p[0] : 1; }
extern "C" __global__ void caller(int* p, int n) { *p = walk(p, n); }
extern "C" __global__ void loner(int* p, int n) { __shared__ int s[100]; s[n] = 1; *p = s[3]; }
"""


def test_every_figure():
    log = parse_ptxas_log(WHOLE_PROGRAM)
    a, b = log.entries
    assert (a.name, a.arch, a.registers, a.shared_bytes, a.barriers) == ("a", "sm_86", 58, 400, 1)
    assert (a.stack_bytes, a.cumulative_stack_bytes, a.spill_store_bytes, a.spill_load_bytes) == (
        160,
        440,
        4,
        8,
    )
    assert a.functions == log.functions == (FunctionUsage("f", "a", 280, 100, 200),)
    assert a.total_spill_bytes == 312
    assert (b.registers, b.shared_bytes, b.barriers, b.functions) == (39, 0, None, ())
    assert [found.severity for found in log.diagnostics] == ["warning"]


@pytest.mark.parametrize(
    "pasted", ["1>  {}\r\n", "12>{}\n", "#8 41.2 {}\nmake: noise\n", "\x1b[1m{}\x1b[0m\n"]
)
def test_prefixes_and_other_output_change_nothing(pasted):
    text = "".join(pasted.format(line) for line in WHOLE_PROGRAM.splitlines())
    assert parse_ptxas_log(text) == parse_ptxas_log(WHOLE_PROGRAM)


def test_several_architectures_stay_apart():
    log = parse_ptxas_log(WHOLE_PROGRAM + WHOLE_PROGRAM.replace("sm_86", "sm_90").replace("100 b", "0 b"))
    assert [(usage.arch, usage.total_spill_bytes) for usage in log.entries if usage.name == "a"] == [
        ("sm_86", 312),
        ("sm_90", 212),
    ]


def test_an_old_log_has_no_spill_figures():
    (usage,) = parse_ptxas_log(
        "1>ptxas : info : Compiling entry function 'k'\n"
        "1>ptxas : info : Used 20 registers, 8+0 bytes lmem, 48+16 bytes smem, 4 bytes cmem[1]\n"
    ).entries
    assert (usage.name, usage.arch, usage.registers, usage.local_bytes) == ("k", None, 20, 8)
    assert (usage.shared_bytes, usage.has_frame) == (48, False)


def test_an_excerpt_without_its_first_line():
    log = parse_ptxas_log("\n".join(WHOLE_PROGRAM.splitlines()[3:6]))
    assert (log.kernels["a"].registers, log.kernels["a"].spill_load_bytes, log.functions) == (58, 8, ())


def test_a_diagnostic_with_a_place():
    log = parse_ptxas_log("ptxas C:\\my dir\\k.ptx, line 65; error   : Conflicting directives: both")
    assert log.diagnostics == (Diagnostic("error", 65, "Conflicting directives: both", "C:\\my dir\\k.ptx"),)


def test_a_timed_function_was_compiled_on_its_own():
    timed = WHOLE_PROGRAM.replace(
        "200 bytes spill loads", "200 bytes spill loads\nptxas info : Compile time = 1 ms"
    )
    for log in (parse_ptxas_log(timed), parse_ptxas_log(WHOLE_PROGRAM, separate_functions=True)):
        assert [function.entry for function in log.functions] == [None]
        assert log.kernels["a"].functions == ()


def test_callees_in_real_logs(nvcc, ptxas, tmp_path):
    (tmp_path / "calls.cu").write_text(CALLS)
    ptx = compile_to_ptx(nvcc, tmp_path / "calls.cu", "sm_86").ptx
    for flags, entry in [([], "caller"), (["-ewp"], "caller"), (["-c"], None), (["-g"], None)]:
        built = assemble(ptxas, ptx, "sm_86", flags)
        assert [(function.name, function.entry) for function in built.functions] == [("walk", entry)]
        assert built.functions[0].stack_bytes > 0
        assert {name: usage.shared_bytes for name, usage in built.kernels.items()} == {
            "caller": 0,
            "loner": 400,
        }
