"""Find which old kernel each new one is: by name first, and by file only where names repeat."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from regfit.compare.identity import is_labelled
from regfit.compare.records import Record
from regfit.diagnose.wording import short_name

Key = Callable[[Record], Hashable]


def paired(old: Sequence[Record], new: Sequence[Record], renames: bool = False) -> dict[Record, Record]:
    """From new to old. With `renames`, the last kernel that is left on each side is taken to be one."""
    pairs = _Pairs(old, new)
    pairs.join(lambda r: (r.kernel, r.arch, PurePosixPath(r.file).name), same_file=True)
    pairs.join(lambda r: (r.kernel, r.arch))
    pairs.join_further_copies()
    pairs.join_only_ones(lambda r: (short_name(r.kernel), r.arch))  # its parameters have changed
    if renames:
        pairs.join_only_ones(lambda r: r.kernel)  # it is built for another architecture
        pairs.join_only_ones(lambda r: r.arch)
    return pairs.found


def _grouped(records: Iterable[Record], key: Key) -> dict[Hashable, list[Record]]:
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups


class _Pairs:
    def __init__(self, old: Sequence[Record], new: Sequence[Record]) -> None:
        self.old = sorted(old, key=lambda record: record.weight, reverse=True)
        self.new = sorted(new, key=lambda record: record.weight, reverse=True)
        self.found: dict[Record, Record] = {}

    def _left(self, key: Key) -> Iterable[tuple[list[Record], list[Record]]]:
        taken = set(self.found.values())
        olds = _grouped((record for record in self.old if record not in taken), key)
        news = _grouped((record for record in self.new if record not in self.found), key)
        return ((olds[name], group) for name, group in news.items() if name in olds)

    def join(self, key: Key, same_file: bool = False) -> None:
        for olds, news in self._left(key):
            if not same_file:
                self._join_by_figures(olds, news)
                continue
            for file in sorted({record.file for record in olds}, key=len, reverse=True):
                own = [r for r in news if r not in self.found and is_labelled(r.path, file)]
                self._join_by_figures([record for record in olds if record.file == file], own)

    def _join_by_figures(self, olds: Sequence[Record], news: Sequence[Record]) -> None:
        """Nothing else tells these apart. Equals go together, and of the rest the worst with the worst."""
        equals = _grouped(olds, lambda record: replace(record, file=""))
        for record in news:
            if twins := equals.get(replace(record, file="")):
                self.found[record] = twins.pop(0)
        unmatched = {record for twins in equals.values() for record in twins}
        rest = (record for record in news if record not in self.found)
        self.found |= dict(zip(rest, (record for record in olds if record in unmatched), strict=False))

    def join_further_copies(self) -> None:
        """A template that one more file instantiates is no new kernel."""
        worst = {(record.kernel, record.arch): record for record in reversed(self.old)}
        for record in self.new:
            if record not in self.found and (record.kernel, record.arch) in worst:
                self.found[record] = worst[record.kernel, record.arch]

    def join_only_ones(self, key: Key) -> None:
        for olds, news in self._left(key):
            if len(olds) == len(news) == 1:
                self.found[news[0]] = olds[0]
