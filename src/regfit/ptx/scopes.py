"""Which declaration a name in a function's body refers to."""

from regfit.ptx.code import Register
from regfit.ptx.declarations import Variable

_DIGITS = "0123456789"


class Scope:
    def __init__(self, parent: "Scope | None") -> None:
        self.parent = parent
        self.variables: dict[str, Variable] = {}
        self.ranges: dict[str, Variable] = {}
        self.labels: dict[str, int] = {}
        """By the index of their statement. Unlike a variable, a label is visible before it is declared."""
        self.is_needed = False
        """It declares something other than registers, so its braces must stay."""

    def declare(self, variable: Variable) -> None:
        (self.variables if variable.count is None else self.ranges)[variable.name] = variable

    def find(self, name: str) -> tuple["Scope", Variable, str] | None:
        """The innermost declaration so far, and the name's one spelling: `%r01` is `%r1`."""
        prefix = name.rstrip(_DIGITS)
        index = int(name[len(prefix) :][-10:]) if prefix != name else None
        scope: Scope | None = self
        while scope:
            if name in scope.variables:
                return scope, scope.variables[name], name
            variable = scope.ranges.get(prefix)
            if variable and index is not None and index < (variable.count or 0):
                return scope, variable, f"{prefix}{index}"
            scope = scope.parent
        return None

    def find_label(self, name: str) -> int | None:
        scope: Scope | None = self
        while scope and name not in scope.labels:
            scope = scope.parent
        return scope.labels[name] if scope else None


class RegisterFile:
    """Numbers the registers as they are first named."""

    def __init__(self, outermost: Scope) -> None:
        self.outermost = outermost
        self.registers = [Register("carry", "pred")]
        self._numbers: dict[tuple[Scope, str], int] = {}

    def number(self, scope: Scope, variable: Variable, name: str) -> int:
        number = self._numbers.setdefault((scope, name), len(self.registers))
        if number == len(self.registers):
            # A device function's register parameters are declared outside its outermost scope.
            keeps_name = scope in (self.outermost, self.outermost.parent)
            self.registers.append(Register(name, variable.type or "b32", variable.vector, keeps_name))
        return number
