"""Gives a kernel a second body that expects a value of its second parameter."""

from regfit.hardware import architecture
from regfit.ptx.reader import parse_module
from regfit.rewrite.expect import Expect
from regfit.search.assembler import Assembler
from regfit.search.isolated_kernel import IsolatedKernel
from regfit.toolchain import find_tool


def isolated(text, name):
    assembler = Assembler(find_tool("ptxas"), architecture("sm_90"), (), "k.ptx")
    return IsolatedKernel(parse_module(text), name, assembler)


def build(text, value, name="k"):
    """The proved PTX, its machine code, and why `fit` would drop it."""
    kernel = isolated(text, name)
    recipe = kernel.pinned.then(Expect((("1", value),)))
    kernel.variants.prove(recipe)
    module, cubin = kernel.variants.module(recipe), kernel.assemble(recipe).cubin
    return module.text, cubin, kernel.original_code.hazard(module, recipe, cubin)
