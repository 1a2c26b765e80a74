"""How every command ends on bad input."""

import sys

from regfit.errors import printable
from regfit.render.document import print_document

BAD_INPUT = 2


def fail(message: str, as_json: bool) -> int:
    print(f"regfit: error: {printable(message)}", file=sys.stderr)
    if as_json:
        print_document({"error": message})
    return BAD_INPUT
