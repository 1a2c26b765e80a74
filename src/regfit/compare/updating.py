"""Which of a baseline's entries one run speaks for. An update replaces those, and keeps all others."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from regfit.compare.identity import is_labelled
from regfit.compare.records import Record
from regfit.toolchain.patterns import matches_kernel


def selected(old: Iterable[Record], new: Collection[Record], pattern: str | None) -> list[Record]:
    """The entries for this run's architectures and its `--kernel`."""
    archs = {record.arch for record in new}
    names = {record.kernel for record in new}

    def is_chosen(name: str) -> bool:
        return pattern is None or name in names or matches_kernel(pattern, name, name)

    return [record for record in old if record.arch in archs and is_chosen(record.kernel)]


def superseded(
    old: Sequence[Record],
    chosen: Collection[Record],
    pairs: Mapping[Record, Record],
    paths: Collection[str],
    names: Collection[str],
) -> set[Record]:
    """Of the chosen entries, those from one of these inputs, under its present name or an earlier one.

    `names` are all the kernels in the inputs, chosen or not. A file that is not among the inputs was renamed
    if every one of its kernels has turned up. Otherwise it is only another file that shares some.
    """
    chosen, taken = set(chosen), set(pairs.values())
    archs = {record.arch for record in chosen}
    by_file: dict[str, list[Record]] = defaultdict(list)
    for record in old:
        if record.arch in archs:
            by_file[record.file].append(record)
    by_name: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        by_name[PurePosixPath(path).name].append(path)

    def is_given(file: str) -> bool:
        is_input = any(is_labelled(path, file) for path in by_name.get(PurePosixPath(file).name, ()))
        return is_input or all(r in taken if r in chosen else r.kernel in names for r in by_file[file])

    return {record for file in by_file if is_given(file) for record in by_file[file] if record in chosen}


def relabelled(new: Iterable[Record], old: Iterable[Record]) -> list[Record]:
    """A file keeps the folders that told it from another, even in a run that does not have the other."""
    labels = sorted({record.file for record in old if "/" in record.file}, key=len)
    new = list(new)
    longest = {
        path: max((label for label in labels if is_labelled(path, label)), key=len, default="")
        for path in {record.path for record in new}
    }
    return [replace(record, file=max(record.file, longest[record.path], key=len)) for record in new]
