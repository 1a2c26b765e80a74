"""Small edits to a text, of the kinds that reach deep into a parser."""

import re

_TOKEN = re.compile(r"\s+|[\w%$]+|\.\w+|.", re.DOTALL)
_ODD_TOKENS = "{}()[]<>;:,.=+-|!@\"'#*\\\n\r\0\ufeff\udcff"
_ODD_NUMBERS = ("0", "1", "-1", "08", "0x", "256", "4294967296", "9" * 20, "9" * 5000, "²", "٣")


def damaged(text, random, most_edits=3):
    """`random` is a `random.Random`."""
    for _ in range(random.randint(1, most_edits)):
        text = random.choice([_edit_tokens, _edit_tokens, _edit_lines, _edit_number])(text, random)
    return text


def _edit_tokens(text, random):
    tokens = _TOKEN.findall(text)
    return _splice(tokens, random.choice([tokens, _ODD_TOKENS]), random)


def _edit_lines(text, random):
    lines = text.splitlines(keepends=True)
    return _splice(lines, lines, random)


def _edit_number(text, random):
    numbers = list(re.finditer("[0-9]+", text))
    if not numbers:
        return text
    number = random.choice(numbers)
    return text[: number.start()] + random.choice(_ODD_NUMBERS) + text[number.end() :]


def _splice(pieces, stock, random):
    """Drop, replace or insert."""
    start = random.randint(0, len(pieces))
    added = [random.choice(stock)] if stock and random.random() < 0.7 else []
    return "".join([*pieces[:start], *added, *pieces[start + random.randint(0, 2) :]])
