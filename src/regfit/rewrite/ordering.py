"""Search for an order of a run of instructions in which values live briefly.

The measure is the sum, over all values, of width times lifetime. One move takes an instruction, with all
that must stay on its far side, past the instructions next to it. That carries whole chains at once, which
single swaps could do only through many worse orders.
"""

from collections.abc import Collection, Sequence

from regfit.rewrite.dependences import Dependences

LONGEST_MOVE = 400
LARGEST_GROUP = 48


class Ordering:
    def __init__(self, graph: Dependences, words: Sequence[int], live_after: Collection[int]) -> None:
        self.graph = graph
        count = len(graph.ops)
        self.order = list(range(count))
        self.position = list(range(count))
        self.made = [0] * count
        """The words that each node brings to life."""
        self.dying: list[list[int]] = [[] for _ in range(count)]
        """The values that each node reads, and that do not outlive the run."""
        self.users: list[list[int]] = []
        self.width: list[int] = []
        self._find_values(words, live_after)
        self.last_user = [users[-1] for users in self.users]
        self.growth = list(self.made)
        """By how much each node raises the pressure, in the present order."""
        for value, user in enumerate(self.last_user):
            self.growth[user] -= self.width[value]

    def _find_values(self, words: Sequence[int], live_after: Collection[int]) -> None:
        outlives = set(live_after)
        value_in: dict[int, int] = {}
        for node in reversed(self.order):
            op = self.graph.ops[node]
            if op is None:
                continue
            for register in op.writes:
                if register not in op.reads and (
                    value_in.pop(register, None) is not None or register in outlives
                ):
                    outlives.discard(register)
                    self.made[node] += words[register]
            for register in op.reads:
                if words[register] and register not in outlives:
                    if register not in value_in:
                        value_in[register] = len(self.users)
                        self.users.append([])
                        self.width.append(words[register])
                    self.users[value_in[register]].append(node)
                    self.dying[node].append(value_in[register])
        for users in self.users:
            users.reverse()

    def rise(self) -> list[int]:
        """After each position, how far the pressure stands above that at the start."""
        total, rise = 0, []
        for node in self.order:
            total += self.growth[node]
            rise.append(total)
        return rise

    def sweep(self, nodes: Sequence[int]) -> int:
        """Try a move from each of these nodes. Returns the estimated gain."""
        gain = sum(self._sink(node) for node in reversed(nodes) if self.growth[node] > 0)
        return gain + sum(self._hoist(node) for node in nodes if self.growth[node] < 0)

    def _sink(self, first: int) -> int:
        order, growth, after, dying = self.order, self.growth, self.graph.after, self.dying
        start = self.position[first]
        group, tied, read = [first], set(after[first]), set(dying[first])
        group_growth = growth[first]
        change = best_change = best_end = 0
        for index in range(start + 1, min(start + LONGEST_MOVE, len(order))):
            node = order[index]
            if node in tied:
                group.append(node)
                group_growth += growth[node]
                if len(group) > LARGEST_GROUP:
                    break
                tied.update(after[node])
                read.update(dying[node])
                continue
            prolonged = 0
            for value in dying[node]:
                if value in read and self.last_user[value] == node:
                    prolonged += self.width[value]
            change += len(group) * (growth[node] + prolonged) - group_growth
            group_growth -= prolonged
            if change < best_change:
                best_change, best_end = change, index + 1
        if best_change:
            members = set(group)
            self._place(start, sorted(order[start:best_end], key=members.__contains__))
        return -best_change

    def _hoist(self, last: int) -> int:
        order, growth, before, dying = self.order, self.growth, self.graph.before, self.dying
        end = self.position[last] + 1
        group, tied = [last], set(before[last])
        ended = {value for value in dying[last] if self.last_user[value] == last}
        group_growth = growth[last]
        change = best_change = best_start = 0
        for index in range(end - 2, max(end - LONGEST_MOVE, -1), -1):
            node = order[index]
            if node in tied:
                group.append(node)
                group_growth += growth[node]
                if len(group) > LARGEST_GROUP:
                    break
                tied.update(before[node])
                ended.update(value for value in dying[node] if self.last_user[value] == node)
                continue
            for value in dying[node]:
                if value in ended:
                    ended.remove(value)
                    group_growth += self.width[value]
            change += group_growth - len(group) * growth[node]
            if change < best_change:
                best_change, best_start = change, index
        if best_change:
            members = set(group)
            self._place(best_start, sorted(order[best_start:end], key=lambda node: node not in members))
        return -best_change

    def _place(self, start: int, nodes: list[int]) -> None:
        position, last_user = self.position, self.last_user
        self.order[start : start + len(nodes)] = nodes
        for index, node in enumerate(nodes, start):
            position[node] = index
        for node in nodes:
            for value in self.dying[node]:
                if position[last_user[value]] < position[node]:
                    self.growth[last_user[value]] += self.width[value]
                    self.growth[node] -= self.width[value]
                    last_user[value] = node
