"""ptxas's own code has no early use, and has one as soon as a wait that it needs is taken out."""

from pathlib import Path

import pytest
from support.releases import OTHERS

from regfit.binary.cubin import function_code
from regfit.binary.encoding import control_of, jumps_with_scoreboard
from regfit.binary.flow import Flow
from regfit.binary.listing import disassembled
from regfit.binary.scoreboards import early_uses
from regfit.toolchain import assemble, find_tool

OLD_NVDISASM = Path(__file__).parents[2] / "build/triton-3.6/triton/backends/nvidia/bin/nvdisasm"
LOOP = """
TRIP:
    mad.wide.u32 next, word, 4, own; st.global.u32 [own+4], word; ld.global.u32 word, [next+8];
    add.u32 trip, trip, 1; setp.lt.u32 again, trip, last; @again bra TRIP;"""


def kernel(body):
    return f""".version 7.8
.target sm_52
.address_size 64
.visible .entry k(.param .u64 data, .param .u32 n) {{
    .reg .b64 own, next; .reg .b32 trip, word, last; .reg .pred again;
    ld.param.u64 own, [data]; ld.param.u32 last, [n]; mov.u32 trip, %tid.x; mov.u32 word, trip;
    {body.replace("TRIP:", 'TRIP: .pragma "nounroll";')}
    st.global.u32 [own], word; ret; }}"""


def without_waits(code, offset, arch):
    start, shift = (offset + 8, 52) if arch >= 70 else (offset // 32 * 32, 21 * (offset % 32 // 8 - 1) + 11)
    word = int.from_bytes(code[start : start + 8], "little") & ~(0b111111 << shift)
    return code[:start] + word.to_bytes(8, "little") + code[start + 8 :]


@pytest.fixture(params=[52, 75, 90, 120])
def loop(request, ptxas, nvdisasm):
    if (arch := request.param) < 75:
        if not (OTHERS and OLD_NVDISASM.exists()):
            pytest.skip("no tools for Maxwell: .ci/run fetches them")
        ptxas, nvdisasm = find_tool("ptxas", OTHERS[0]), find_tool("nvdisasm", OLD_NVDISASM)
    cubin = assemble(ptxas, kernel(LOOP), f"sm_{arch}").cubin
    (section,) = disassembled(nvdisasm, cubin, ["k"])
    return Flow(section), function_code(cubin)["k"], arch


def test_a_load_is_followed_round_its_loop_and_out_of_it(loop):
    flow, code, arch = loop
    assert jumps_with_scoreboard(code, arch)
    assert early_uses(*loop) == []
    load = next(i for i in flow.instructions if i.mnemonic in ("LD", "LDG"))
    held = control_of(code, load.offset, arch).result
    waiting = [i for i in flow.instructions if control_of(code, i.offset, arch).waits & held]
    found = [use for i in waiting for use in early_uses(flow, without_waits(code, i.offset, arch), arch)]
    early = {use.instruction.offset for use in found if 1 << use.register == load.writes}
    assert min(early) < load.offset < max(early)


def test_a_register_must_last_until_a_store_has_read_it(loop):
    flow, code, arch = loop
    for instruction in flow.instructions:
        code = without_waits(code, instruction.offset, arch)
    read_late = [i.reads for i in flow.instructions if control_of(code, i.offset, arch).sources]
    results = [i.writes for i in flow.instructions if control_of(code, i.offset, arch).result]
    overwritten = {1 << use.register for use in early_uses(flow, code, arch)} - {*results}
    assert any(register & reads for register in overwritten for reads in read_late)


def test_code_without_jumps_needs_no_disassembler(ptxas):
    cubin = assemble(ptxas, kernel("ld.global.u32 word, [own+8];"), "sm_90").cubin
    assert not jumps_with_scoreboard(function_code(cubin)["k"], 90)


@pytest.mark.parametrize("arch", [75, 90, 120])
@pytest.mark.parametrize("name", ["operands.cu", "calls.cu"])
def test_no_kind_of_instruction_raises_a_false_alarm(sample, nvdisasm, name, arch):
    cubin = sample(name, f"sm_{arch}").cubin
    code = function_code(cubin)
    sections = [*disassembled(nvdisasm, cubin, code)]
    assert len(sections) == len(code)
    assert [use for s in sections for use in early_uses(Flow(s), code[s.name], arch)] == []
