"""Orders, dominators and cycles of directed graphs, for blocks and for calls alike."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

N = TypeVar("N", bound=Hashable)


def reverse_postorder(
    start: N, successors: Callable[[N], Iterable[N]], seen: set[N] | None = None
) -> list[N]:
    """The nodes reached from `start`, each before its successors unless a cycle forbids it.

    Nodes in `seen` are passed over, and the nodes found are added to it.
    """
    seen = set() if seen is None else seen
    seen.add(start)
    order, path = [], [(start, list(successors(start)))]
    while path:
        node, waiting = path[-1]
        if not waiting:
            order.append(node)
            path.pop()
        elif (following := waiting.pop()) not in seen:
            seen.add(following)
            path.append((following, list(successors(following))))
    return order[::-1]


def inverted(successors: Mapping[N, Iterable[N]]) -> dict[N, list[N]]:
    predecessors: dict[N, list[N]] = {node: [] for node in successors}
    for node, targets in successors.items():
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def components(start: N, successors: Mapping[N, Sequence[N]]) -> list[list[N]]:
    """The strongly connected components reached from `start`, sources first."""
    order = reverse_postorder(start, successors.__getitem__)
    predecessors = inverted({node: successors[node] for node in order})
    seen: set[N] = set()
    return [reverse_postorder(x, predecessors.__getitem__, seen) for x in order if x not in seen]


class Dominators(Generic[N]):
    """The dominator tree of the nodes reached from `start`."""

    def __init__(self, start: N, successors: Mapping[N, Sequence[N]]) -> None:
        order = reverse_postorder(start, successors.__getitem__)
        predecessors = inverted({node: successors[node] for node in order})
        self._rank = {node: rank for rank, node in enumerate(order)}
        self.parent = {start: start}
        changed = True
        while changed:
            changed = False
            for node in order[1:]:
                parent = self.common([p for p in predecessors[node] if p in self.parent])
                changed |= self.parent.get(node) != parent
                self.parent[node] = parent
        # Each subtree gets a span of numbers, which makes `dominates` one comparison.
        size = dict.fromkeys(order, 1)
        for node in reversed(order[1:]):
            size[self.parent[node]] += size[node]
        self._span = {start: range(size[start])}
        free = {start: 1}
        for node in order[1:]:
            first = free[self.parent[node]]
            self._span[node] = range(first, first + size[node])
            free[self.parent[node]] += size[node]
            free[node] = first + 1

    def common(self, nodes: Sequence[N]) -> N:
        """The nearest node that dominates all of `nodes`."""
        found, *others = sorted(nodes, key=self._rank.__getitem__, reverse=True)
        for other in others:
            while found != other:
                if self._rank[found] > self._rank[other]:
                    found = self.parent[found]
                else:
                    other = self.parent[other]
        return found

    def dominates(self, first: N, second: N) -> bool:
        return self._span[second].start in self._span[first]
