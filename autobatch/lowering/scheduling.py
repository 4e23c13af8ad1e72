"""Order a kernel's work around its calls, and find the values that all its rows share.

Each call is made as early as its arguments allow. Calls that do not depend on each other so
fall together, and those to one function become one wider call.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from autobatch.instructions import Apply, Call, Check, Operand, Var
from autobatch.instructions.traversal import reads, writes
from autobatch.lowering.predication import Kernel, Masked
from autobatch.primops import core


@dataclass(frozen=True, slots=True)
class Site:
    call: Call
    mask: Operand


@dataclass(frozen=True, slots=True)
class Segment:
    """Work on every row, and then one call to each function for all the rows at its sites.

    The steps in `repeated` belong to earlier segments, and come before anything else.
    """

    repeated: list[Masked]
    body: list[Masked]
    calls: dict[str, list[Site]]

    @property
    def sites(self) -> list[Site]:
        return [site for sites in self.calls.values() for site in sites]

    def operands(self, previous: "Segment", kernel: Kernel) -> list[Operand]:
        """All that it reads, each once, from taking in the results of `previous` on."""
        read = [site.mask for site in previous.sites + self.sites]
        read += [x for site in self.sites for x in site.call.args]
        read += [x for step in self.body for x in (step.mask, *reads(step.instruction))]
        return list(dict.fromkeys([*read, *(() if self.calls else kernel.outputs)]))


def segments(kernel: Kernel) -> list[Segment]:
    return _recomputing(kernel, waves(kernel.body))


def waves(body: Iterable[Masked]) -> list[Segment]:
    """Only the last segment has no calls. No call moves ahead of a check that Python makes."""
    guarded = 0
    found = [Segment([], [], {})]
    ready: dict[Operand, int] = {}
    for step in body:
        instruction = step.instruction
        at = max(ready.get(x, 0) for x in (step.mask, *reads(instruction)))
        if isinstance(instruction, Check):
            guarded = guarded if instruction.failure.limit else max(guarded, at)
        if isinstance(instruction, Call):
            at = max(at, guarded)
            found[at].calls.setdefault(instruction.callee, []).append(Site(instruction, step.mask))
            if (at := at + 1) == len(found):
                found.append(Segment([], [], {}))
        else:
            found[at].body.append(step)
        ready.update(dict.fromkeys(writes(instruction), at))
    return found


def _recomputing(kernel: Kernel, plain: list[Segment]) -> list[Segment]:
    """Repeat a step in each segment that needs it, where that is cheaper than saving its result."""
    params = set(kernel.params)
    cheap: dict[Operand, Masked] = {
        x.result: step
        for step in kernel.body
        if isinstance(x := step.instruction, Apply) and x.op.cost == 1 and not step.skippable
        if x.op is core.invert or all(a in params or not isinstance(a, Var) for a in x.args)
    }
    found = []
    for at, segment in enumerate(plain):
        made = {x for step in segment.body for x in writes(step.instruction)}
        needed = set(segment.operands(plain[at - 1], kernel)) - made
        needed.update(*(reads(cheap[x].instruction) for x in needed & cheap.keys()))
        again = [step for x, step in cheap.items() if x in needed]
        found.append(Segment(again, segment.body, segment.calls))
    return found


def varying_values(kernels: Mapping[str, Kernel], known: Iterable[Var], queued: bool) -> set[Var]:
    """The variables that may differ between the rows of one call, given some that are `known` to.

    A loop's rows go round in step, so even its counter is the same for all of them. Calls that are
    `queued` are fused with their siblings, and give all their results as columns.
    """
    varying = set(known)
    groups = {name: _call_groups(kernel, queued) for name, kernel in kernels.items()}

    def receive(params: Iterable[Var], arrivals: list[tuple[Operand, ...]]) -> None:
        for param, *args in zip(params, *arrivals, strict=True):
            if len(set(args)) > 1 or args[0] in varying:
                varying.add(param)

    count = -1
    while count != len(varying):
        count = len(varying)
        for name, kernel in kernels.items():
            for step in kernel.body:
                x = step.instruction
                if isinstance(x, Call):
                    callee = kernels[x.callee]
                    every = queued or callee.again in varying
                    pairs = zip(x.results, callee.results, strict=True)
                    varying.update(result for result, given in pairs if every or given in varying)
                elif isinstance(x, Apply) and (x.op.in_order or not varying.isdisjoint(x.args)):
                    varying.add(x.result)
            for group in groups[name]:
                receive(kernels[group[0].callee].params, [call.args for call in group])
            if kernel.next_args:
                receive(kernel.params, [kernel.next_args])
    return varying


def _call_groups(kernel: Kernel, queued: bool) -> list[list[Call]]:
    if queued:
        return [
            [x.call for x in sites] for wave in waves(kernel.body) for sites in wave.calls.values()
        ]
    return [[x.instruction] for x in kernel.body if isinstance(x.instruction, Call)]
