import pytest
from support.kernels import module_of, ring


@pytest.mark.parametrize(
    "directives",
    ["", ".maxntid 128", ".reqntid 16, 8", ".maxnreg 200", ".maxnreg 24", ".maxntid 128 .minnctapersm 16"],
)
@pytest.mark.parametrize("flags", [[], ["--maxrregcount=128"], ["--maxrregcount=24"]], ids=" ".join)
def test_the_cap_holds_whatever_was_there(directives, flags, rewrite):
    assert rewrite(module_of(ring(60), directives), "bounds(registers=48)", flags=flags).usage.registers == 48


@pytest.mark.parametrize(
    ("directives", "expected"),
    [("", (128, 1, 1)), (".maxntid 256", (128, 1, 1)), (".maxntid 16, 8", (16, 8)), (".reqntid 128", None)],
)
def test_the_block_is_narrowed_only_where_it_was_wider(directives, expected, rewrite):
    result = rewrite(module_of(ring(4), directives), "bounds(registers=48, threads=128)")
    assert result.function.directive(".maxntid") == expected


def test_the_body_keeps_its_text(rewrite):
    module = module_of("// a remark\n" + ring(4))
    assert rewrite(module, "bounds(registers=48)").function.body == module.function("k").body


def test_the_spill_pragma_comes_with_the_version_that_it_needs(rewrite):
    result = rewrite(module_of(ring(70)), "bounds(registers=64, threads=128, blocks=8); smem-spilling")
    assert result.module.version == (8, 7)
    assert result.usage.shared_bytes > 0


def test_dropping_the_spill_pragma_keeps_other_pragmas_and_lines(rewrite):
    module = module_of('.pragma "enable_smem_spilling", "nounroll";\n.pragma "enable_smem_spilling";\n')
    text = rewrite(module, "no-smem-spilling").text
    assert "enable_smem_spilling" not in text
    assert '.pragma "nounroll";' in text
    assert text.count("\n") == module.text.count("\n")
