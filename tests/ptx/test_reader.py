import contextlib

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support.kernels import HEADER, entry
from support.random_kernels import random_kernel

from regfit.errors import InputError
from regfit.ptx import reader
from regfit.ptx.reader import encode, parse_module, read_module
from regfit.ptx.syntax import Kind, parse_integer, split_operands
from regfit.toolchain import assemble, compile_to_ptx

BY_HAND = """\
// A comment with a ; and a { in it
.version 8.0 .target sm_90
.address_size 64
.file 1 "C:\\\\work\\\\odd; name {.cu", 1700000000, 321
.global .align 4 .u32 table[2][2] = { {1, 2}, /* ; */ {3, 4} };
.extern .func (.param .b32 n) vprintf(.param .b64 a, .param .b64 b);
.entry plain(.param .u64 .ptr .global .align 8 p) .maxntid 0x20, 2 .minnctapersm 2 {
    .reg .b32 a, b; .reg .b64 address; .reg .pred odd; .reg .v2 .b32 pair;
    .loc 1 7 3
    ld.param.u64 address, [p]; mov.u32 a, %tid.x;
    { .reg .b32 a; mov.u32 a, 5; mov.b32 b, a; }
    mov.v2.b32 pair, {a, b};
    setp.eq.u32 odd, pair.x, 1;
    @ ! odd bra done;
    st.global.u32 [address /* here */ + 4],
        pair.y;
done: ret;
}
.section .debug_str { $L__info: .b8 107,0 }
"""


def test_what_people_write_prints_back_and_is_understood(ptxas):
    module = parse_module(BY_HAND)
    assert module.text == BY_HAND
    assert "plain" in assemble(ptxas, BY_HAND, "sm_90").kernels
    (kernel,) = module.kernels
    assert (module.version, module.architecture, kernel.most_threads) == ((8, 0), "sm_90", 64)
    assert kernel.bounds.minnctapersm == 2
    branch, store = [s for s in kernel.instructions() if s.name in ("bra", "st.global.u32")]
    assert (branch.guard, branch.operands, branch.line) == ("!odd", ["done"], 14)
    assert [operand.replace(" ", "") for operand in store.operands] == ["[address+4]", "pair.y"]
    assert [s.name for s in kernel.body if s.kind is Kind.LABEL] == ["done"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data + b"\0",
        lambda data: data.rstrip(),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"A comment", b"Gr\xf6\xdfe"),
    ],
    ids=["crlf", "nul", "no final newline", "bom", "latin-1"],
)
def test_a_file_prints_back_byte_for_byte(saved, tmp_path):
    path = tmp_path / "kernel.ptx"
    path.write_bytes(saved(BY_HAND.encode()))
    module = read_module(path)
    assert encode(module.text) == path.read_bytes()
    assert len(list(module.function("plain").instructions())) == 9


@pytest.mark.parametrize("flags", [["-lineinfo"], ["-G"], ["-rdc=true"]], ids=" ".join)
def test_what_nvcc_writes_prints_back(flags, nvcc, tmp_path):
    source = tmp_path / "kernel.cu"
    source.write_text(
        "#include <cstdio>\n"
        "__device__ __noinline__ float twice(float x) { return 2 * x; }\n"
        "__device__ float (*pointer)(float) = twice;\n"
        "__global__ void k(float *p) {\n"
        '  asm("{ .reg .pred p; setp.gt.f32 p, %0, 0.0; @p neg.f32 %0, %0; }" : "+f"(p[0]));\n'
        '  printf("%f;}", pointer(p[1]));\n'
        "}\n"
    )
    text = compile_to_ptx(nvcc, source, "sm_90", flags).ptx
    module = parse_module(text)
    assert module.text == text
    assert [kernel.name for kernel in module.kernels] == ["_Z1kPf"]


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (b"", 1, "holds no code"),
        (b"__global__ void k() {}", 1, "must begin with .version"),
        (b"\x7fELF\x02\x01", 1, "compiled binary"),
        (HEADER.encode("utf-16"), 1, "UTF-16"),
        (HEADER.encode("utf-16-le"), 1, "UTF-16"),
        (f"// A kernel\n{HEADER}".replace("\n", "\r").encode(), 1, "bare CR"),
        (b".version 8.0\n", 2, "no .target"),
        (f"{HEADER}.entry k(\n".encode(), 4, "malformed or unfinished"),
        (f"{HEADER}.entry k() .maxntid 12abc {{ ret; }}".encode(), 4, "malformed or unfinished"),
        (f"{HEADER}.entry k() {{\nmov.u32 a,".encode(), 5, "ends inside k"),
        (f"{HEADER}.entry k() {{\n/* ret; }}".encode(), 5, "never closed"),
        (f"{HEADER}.entry k() {{\n12 ret; }}".encode(), 5, "cannot read a statement"),
        (f"{HEADER}.entry k() {'{' * 300}".encode(), 4, "nested deeper"),
    ],
)
def test_bad_input_is_named_with_its_line(data, line, cause, tmp_path):
    path = tmp_path / "kernel.ptx"
    path.write_bytes(data)
    with pytest.raises(InputError, match=cause) as raised:
        read_module(path)
    assert (raised.value.file, raised.value.line) == (str(path), line)


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "huge.ptx"
    with path.open("wb") as file:
        file.truncate(reader.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_module(path)


def test_every_truncation_of_a_kernel_is_refused():
    text = HEADER + entry("st.global.u32 [%rd1], %r0;")
    for end in range(len(HEADER) + 1, len(text) - 1):
        with pytest.raises(InputError):
            parse_module(text[:end])


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(st.integers(0, len(BY_HAND)), st.integers(0, 12), st.text('{}();:,."/*@%\n\0 a1<[', max_size=6))
def test_damaged_text_prints_back_or_is_refused(start, length, inserted):
    text = BY_HAND[:start] + inserted + BY_HAND[start + length :]
    with contextlib.suppress(InputError):
        assert parse_module(text).text == text


@pytest.mark.parametrize("number", range(10))
def test_random_kernels_print_back(number):
    text = random_kernel(number).ptx
    assert parse_module(text).text == text


def test_operands_split_only_outside_brackets():
    assert split_operands("{a, b}, [t, {x, y}], (p, q), c|d") == ["{a, b}", "[t, {x, y}]", "(p, q)", "c|d"]


@pytest.mark.parametrize("text", ["40", "0x28", "050", "0b101000", "40U"])
def test_integers_follow_the_rules_of_c(text):
    assert parse_integer(text) == 40
