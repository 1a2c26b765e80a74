"""The PTX of one build: its functions by name, and what each kernel may reach."""

import re
from dataclasses import replace
from functools import cached_property, partial

from regfit.binary.cubin import plain_name
from regfit.diagnose.evidence.ptx_function import PtxFunction
from regfit.diagnose.evidence.scanning import traits_of
from regfit.diagnose.evidence.traits import Call, Traits, is_library_function, merged
from regfit.inputs import Build
from regfit.ptx.declarations import declared_by
from regfit.ptx.reader import parse_module
from regfit.ptx.syntax import Module

_FILE = re.compile(r'(\d+)\s*"((?:[^"\\]|\\.)*)"')


class Program:
    def __init__(self, build: Build) -> None:
        self.build = build
        self._traits: dict[str, Traits] = {}

    @cached_property
    def modules(self) -> list[Module]:
        return [parse_module(ptx.read(), ptx.name) for ptx in self.build.ptx]

    @cached_property
    def functions(self) -> dict[str, PtxFunction]:
        functions: dict[str, PtxFunction] = {}
        for unit, module in enumerate(self.modules):
            entries = (_FILE.match(s.arguments) for s in module.statements if s.name == ".file")
            files = {entry[1]: entry[2].replace("\\\\", "\\") for entry in entries if entry}
            for function in module.functions:
                code = PtxFunction(module, function, unit, files, is_users_text=self.build.kind == "ptx")
                functions.setdefault(function.name, code)
        return functions

    @cached_property
    def _dynamic_regions(self) -> set[str]:
        externs = (s for module in self.modules for s in module.statements if s.name == ".extern")
        return {v.name for statement in externs for v in declared_by(statement) if v.space == "shared"}

    def reached_from(self, kernel: str) -> list[PtxFunction]:
        """The kernel and the user's functions that it may call. A call through a pointer may reach any."""
        names = [kernel]
        for name in names:
            callees = [call.callee for call in self._own_traits(name).calls]
            if None in callees:
                callees += [other for other, code in self.functions.items() if not code.function.is_kernel]
            fresh = (c for c in dict.fromkeys(callees) if c and c in self.functions and c not in names)
            names += [callee for callee in fresh if not is_library_function(callee)]
        return [self.functions[name] for name in names]

    def traits(self, kernel: str) -> Traits:
        """With functions named as the build's kernels name their callees: a clone as its original."""
        traits = merged(self._own_traits(code.function.name) for code in self.reached_from(kernel))
        plain = partial(plain_name, kernel=kernel)
        calls = (Call(plain(caller), to and plain(to), chain) for caller, to, chain in traits.calls)
        uses = (use._replace(callee=use.callee and plain(use.callee)) for use in traits.frame_uses)
        return replace(traits, calls=tuple(calls), frame_uses=tuple(uses))

    def uses_dynamic_shared(self, kernel: str) -> bool:
        statements = (s for code in self.reached_from(kernel) for s in code.function.instructions())
        regions = self._dynamic_regions
        return bool(regions) and any(region in s.arguments for s in statements for region in regions)

    def _own_traits(self, name: str) -> Traits:
        if name not in self._traits:
            self._traits[name] = traits_of(self.functions[name])
        return self._traits[name]
