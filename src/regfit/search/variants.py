"""Apply recipes to one kernel. Recipes that begin alike share the work."""

from regfit.ptx.code import Code
from regfit.ptx.emitting import emit_into
from regfit.ptx.lowering import lower
from regfit.ptx.syntax import Module
from regfit.rewrite.base import CodePass, Pass, StructurePass, TextPass
from regfit.search.recipe import Recipe
from regfit.verify import verify


class Variants:
    def __init__(self, module: Module, kernel: str) -> None:
        self.original = module
        self.kernel = kernel
        self._modules: dict[tuple[Pass, ...], Module] = {(): module}
        self._codes: dict[tuple[Pass, ...], Code] = {}
        self._emitted: tuple[tuple[Pass, ...], Module] = (), module
        """The latest only: a variant is assembled, proved and traced in a row, and all would fill memory."""

    def module(self, recipe: Recipe) -> Module:
        """Not yet verified."""
        return self._module(recipe.passes)

    def code(self, recipe: Recipe) -> Code:
        """The instructions after the recipe's last pass that changes any."""
        passes = recipe.passes
        while passes and not isinstance(passes[-1], CodePass) and passes not in self._codes:
            passes = passes[:-1]
        return self._code(passes)

    def extended(self, recipe: Recipe, *passes: CodePass) -> Recipe:
        """The recipe followed by those of the passes that change something."""
        for step in passes:
            before, longer = self._code(recipe.passes), recipe.then(step)
            if self._code(longer.passes) is not before:
                recipe = longer
        return recipe

    def graft(self, recipe: Recipe, whole: Module) -> Module:
        """The whole module, from which ours was cut, with the recipe's changes."""
        variant = self.module(recipe)
        originals = {function.name: function for function in self.original.functions}
        changed = [f for f in variant.functions if f is not originals.get(f.name)]
        known = {statement.text for statement in self.original.statements}
        added = [s for s in variant.statements if s.name == ".extern" and s.text not in known]
        whole = whole.with_functions(*changed).with_statements(added, before=self.kernel)
        whole = whole.with_callees([f for f in changed if f.name not in originals], of=self.kernel)
        return whole.with_version_at_least(variant.version)

    def prove(self, recipe: Recipe) -> None:
        """Raises Unproved unless the variant computes what the original does."""
        verify(self.original, self.module(recipe), self.kernel, recipe.reserved)

    def _module(self, passes: tuple[Pass, ...]) -> Module:
        if passes in self._modules:
            return self._modules[passes]
        *earlier, last = passes
        if isinstance(last, CodePass):
            while earlier and isinstance(earlier[-1], CodePass):
                earlier.pop()
            latest, module = self._emitted
            if latest != passes:
                module = emit_into(self._module(tuple(earlier)), self._code(passes))
                self._emitted = passes, module
            return module
        module = self._module(tuple(earlier))
        module = last.apply(module, self.kernel) if isinstance(last, TextPass) else module
        if isinstance(last, StructurePass):
            self._modules[passes] = module
        return module

    def _code(self, passes: tuple[Pass, ...]) -> Code:
        if passes not in self._codes:
            if passes and isinstance(passes[-1], CodePass):
                self._codes[passes] = passes[-1].apply(self._code(passes[:-1]))
            else:
                self._modules[passes] = module = self._module(passes)
                self._codes[passes] = lower(module, module.function(self.kernel))
        return self._codes[passes]
