"""Cut one kernel out of a PTX file, so that ptxas need not assemble all the others."""

import re
from functools import cache
from pathlib import Path

from benchmarks.suite import SuiteKernel
from regfit.errors import InputError
from regfit.ptx.declarations import declared_by
from regfit.ptx.reader import read_module
from regfit.ptx.syntax import IDENTIFIER, Function, Module, Statement

_read = cache(read_module)


def kernel_ptx(kernel: SuiteKernel, folder: Path) -> str:
    return extract(_read(folder / kernel.file), kernel.entry)


def extract(module: Module, entry: str) -> str:
    """The module with only this kernel, and the functions and variables that it reaches."""
    if entry not in (kernel.name for kernel in module.kernels):
        raise InputError(f"has no kernel {entry}", module.source)
    names = [_defined_by(item) for item in module.items]
    needed: set[str] = set()
    found = {entry}
    while found:
        needed |= found
        texts = [item.text for item, defined in zip(module.items, names, strict=True) if defined & found]
        found = {name for text in texts for name in re.findall(IDENTIFIER, text)} - needed
    kept = [
        item for item, defined in zip(module.items, names, strict=True) if defined & needed or not defined
    ]
    return Module(module.source, kept, "\n").text


def _defined_by(item: Function | Statement) -> set[str]:
    return {item.name} if isinstance(item, Function) else {variable.name for variable in declared_by(item)}
