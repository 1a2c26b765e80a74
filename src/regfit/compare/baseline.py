"""The baseline file: JSON with one line for each kernel and architecture, in a fixed order.

Every later release must go on reading format 1. A new key needs a new format, since an older release that
updated the file would drop it.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

from regfit.compare.records import Record, occupancy_of
from regfit.errors import InputError
from regfit.files import write_atomically
from regfit.hardware import MAX_THREADS_PER_BLOCK

FORMAT = 1
MAX_FILE_BYTES = 64 << 20

_DEFAULTS = {field.name: field.default for field in fields(Record) if field.name != "path"}
_FOR_THE_READER = "blocks"
_TOP_KEYS = ("format", "ptxas", "kernels")
_NEVER_NULL = ("kernel", "file", "registers", "callee_spills", "stack_unbounded", "calls")
_TEXTS = ("kernel", "arch", "file")
_THREADS = range(1, MAX_THREADS_PER_BLOCK + 1)
_RANGES = {"registers": range(256), "threads": _THREADS, "declared_threads": range(1, 1 << 31)}
_CONFLICT = re.compile(r"^(<{7}|>{7})", re.MULTILINE)
_NOT_A_BASELINE = "is not a regfit baseline"


@dataclass(frozen=True)
class Baseline:
    records: tuple[Record, ...] = ()
    ptxas: tuple[str, ...] = ()
    """The versions that built them. Kept once, so that an upgrade does not touch every line."""


def baseline_of(records: Iterable[Record], ptxas: Iterable[str]) -> Baseline:
    return Baseline(tuple(sorted(set(records), key=_order)), tuple(sorted(set(ptxas))))


def _order(record: Record) -> tuple[object, ...]:
    arch = record.arch or ""
    return record.kernel, len(arch.rstrip("af")), arch, record.file, record.weight, repr(record)


def write_baseline(path: Path, baseline: Baseline) -> None:
    entries = ",\n".join(f"    {json.dumps(entry_of(record))}" for record in baseline.records)
    head = f'{{\n  "format": {FORMAT},\n  "ptxas": {json.dumps(baseline.ptxas)},\n  "kernels": [\n'
    write_atomically(path, f"{head}{entries}\n  ]\n}}\n".encode())


def entry_of(record: Record) -> dict[str, object]:
    entry = {key: getattr(record, key) for key, usual in _DEFAULTS.items() if getattr(record, key) != usual}
    resident = occupancy_of(record)
    return entry | {_FOR_THE_READER: resident.blocks_per_sm if resident else None}


def read_baseline(path: Path) -> Baseline | None:
    """None if there is no such file, or nothing in it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", str(path))
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{_NOT_A_BASELINE}: it is not UTF-8 text", str(path)) from None
    try:
        return _baseline(_document(text)) if text.strip() else None
    except InputError as error:
        raise InputError(error.problem, str(path), error.line) from None


def _document(text: str) -> object:
    if marker := _CONFLICT.search(text):
        problem = "has a merge conflict; keep either side, then record the baseline again with --update"
        raise InputError(problem, line=text.count("\n", 0, marker.start()) + 1)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"is not valid JSON: {error.msg}", line=error.lineno) from None
    except (ValueError, RecursionError):
        raise InputError(f"{_NOT_A_BASELINE}: a number or the nesting is out of all proportion") from None


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        if key in table:
            raise InputError(f"has the key {key!r:.60} twice in one place")
        table[key] = value
    return table


def _baseline(document: object) -> Baseline:
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise InputError(f'{_NOT_A_BASELINE}, which has a whole number under "format"')
    if document["format"] != FORMAT:
        advice = "; upgrade regfit" if document["format"] > FORMAT else ""
        raise InputError(f"has format {document['format']}, and this regfit reads format {FORMAT}{advice}")
    entries, versions = document.get("kernels"), document.get("ptxas", [])
    if not isinstance(entries, list) or not _are_texts(versions):
        raise InputError(f'{_NOT_A_BASELINE}: "kernels" must be a list, and "ptxas" a list of versions')
    if unknown := sorted(document.keys() - _TOP_KEYS):
        raise InputError(f"has the unknown key {unknown[0]!r:.60}")
    return baseline_of((_record(entry, number) for number, entry in enumerate(entries, 1)), versions)


def _record(entry: object, number: int) -> Record:
    if not isinstance(entry, dict):
        raise InputError(f"entry {number} is not an object")
    values: dict[str, Any] = {key: value for key, value in entry.items() if key != _FOR_THE_READER}
    where = f"entry {number} ({values['kernel']!s:.80})" if "kernel" in values else f"entry {number}"
    for key, value in values.items():
        if key not in _DEFAULTS:
            raise InputError(f"{where} has the unknown key {key!r:.60}")
        if not _is_valid(key, value):
            raise InputError(f'{where}: "{key}" cannot be {json.dumps(value):.60}')
    for key, usual in _DEFAULTS.items():
        if usual is MISSING and key not in values:
            raise InputError(f'{where} has no "{key}"')
    values["calls"] = tuple(values.get("calls", ()))
    record = Record(**values)
    if record.threads and record.declared_threads and record.threads > record.declared_threads:
        raise InputError(f'{where}: "threads" cannot be more than "declared_threads"')
    return record


def _is_valid(key: str, value: object) -> bool:
    if value is None:
        return key not in _NEVER_NULL
    if key in _TEXTS:
        return isinstance(value, str)
    if key == "calls":
        return _are_texts(value)
    if key == "stack_unbounded":
        return isinstance(value, bool)
    return type(value) is int and value in _RANGES.get(key, range(1 << 63))


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
