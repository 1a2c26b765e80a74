"""Small random faults in a kernel."""

import re
from dataclasses import replace

from regfit.ptx.syntax import Kind

REGISTER = re.compile(r"(%[a-z]|%rf_\w+_)\d+\b")
NUMBER = re.compile(r"(?<![\w$])\d+\b")
OPCODE_CHANGES = [
    ("add", "sub"),
    ("sub", "add"),
    (".s32", ".u32"),
    (".u32", ".s32"),
    (".cc", ""),
    ("xor", "and"),
]


def mutate(function, random):
    """Returns the function with one instruction changed, moved, repeated or deleted, and says which."""
    body = list(function.body)
    places = [place for place, statement in enumerate(body) if statement.kind is Kind.INSTRUCTION]
    while True:
        index = random.randrange(len(places))
        statement = body[places[index]]
        nearby = places[max(0, index - 8) : index + 9]
        kind = random.choice(["delete", "move", "repeat", *["change"] * 3])
        if kind == "change":
            changed = _changed(statement, [body[place] for place in nearby], random)
            if changed == statement:
                continue
            guard = f"@{changed.guard} " if changed.guard else ""
            body[places[index]] = replace(changed, text=f"{guard}{changed.name} {changed.arguments};")
            kind = f"write `{body[places[index]].text}` for"
        if kind in ("delete", "move"):
            del body[places[index]]
        if kind in ("move", "repeat"):
            body.insert(min(random.choice(nearby), len(body) - 1), statement)
        return replace(function, body=body), f"{kind} `{statement.text}`"


def _changed(statement, neighbours, random):
    arguments = statement.arguments
    registers, numbers = list(REGISTER.finditer(arguments)), list(NUMBER.finditer(arguments))
    choice = random.random()
    if choice < 0.5 and registers:
        old = random.choice(registers)
        others = [m[0] for s in neighbours for m in REGISTER.finditer(s.arguments) if m[1] == old[1]]
        return _spliced(statement, old, random.choice(others))
    if choice < 0.7 and numbers:
        old = random.choice(numbers)
        return _spliced(statement, old, int(old[0]) + random.choice([1, 4, 128, 256, 512]))
    if statement.guard:
        opposite = statement.guard[1:] if statement.guard[0] == "!" else f"!{statement.guard}"
        return replace(statement, guard=random.choice(["", opposite]))
    return replace(statement, name=statement.name.replace(*random.choice(OPCODE_CHANGES)))


def _spliced(statement, old, new):
    return replace(statement, arguments=f"{old.string[: old.start()]}{new}{old.string[old.end() :]}")
