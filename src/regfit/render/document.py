"""The JSON document that `--json` prints. Fields may be added to it, but never changed or taken away."""

import json
from collections.abc import Mapping

SCHEMA = 1


def print_document(fields: Mapping[str, object]) -> None:
    print(json.dumps({"schema": SCHEMA, **fields}, indent=2))
