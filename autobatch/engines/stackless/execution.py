"""One run of a program. A call is a generator, so Python's own stack stays shallow."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np

from autobatch.backends import Tensor
from autobatch.engines.evaluation import Evaluator
from autobatch.engines.stackless.plan import Plan
from autobatch.engines.stackless.rows import Group, Rows, joined, merged
from autobatch.instructions import (
    Apply,
    Array,
    Branch,
    Call,
    Check,
    Fail,
    Failure,
    Jump,
    Operand,
    Return,
    Undefined,
    Var,
)
from autobatch.lowering.depth import TOO_DEEP
from autobatch.primops import core

# Calls in progress hold about this much. Past it, a wide call runs in narrower parts.
MEMORY_BYTES = 128 << 20
_FEWEST_ROWS = 16
# Yields the generator of each call that it makes, or `None` after a block. Returns its results.
Running = Generator[Any, Any, list[Rows]]


class Execution:
    """`codes` has the failure of each member. With `fusing`, that may not be its first one."""

    def __init__(
        self,
        plans: Mapping[str, Plan],
        cycles: Mapping[str, frozenset[str]],
        values: Evaluator,
        size: int,
        max_stack_depth: int,
        keep_going: bool,
        fusing: bool,
    ) -> None:
        self._plans, self._cycles, self._values, self._backend = (
            plans,
            cycles,
            values,
            values.backend,
        )
        self._max_depth, self._keep_going, self._fusing = max_stack_depth, keep_going, fusing
        self.failures: list[Failure | None] = [None] * size
        self._stopped, self._any_stopped = np.zeros(size, bool), False
        self._held = 0
        self._spread: dict[Operand, Tensor] = {}
        # The members in the block that ran last.
        self.running: Array = np.arange(size)

    def steps(self, plan: Plan, args: Sequence[Rows]) -> Generator[None, None, list[Rows]]:
        """Run the entry, with a pause after each block."""
        calls, results = [self._call(plan, self.running, args, 0)], None
        while calls:
            try:
                callee, results = calls[-1].send(results), None
            except StopIteration as returned:
                results = returned.value
                calls.pop()
            else:
                if callee is None:
                    yield
                else:
                    calls.append(callee)
        return list(results or ())

    def fail(self, members: Array, failure: Failure) -> None:
        for member in members[~self._stopped[members]].tolist():
            self.failures[member] = failure
        self._stopped[members if self._keep_going else slice(members.min(), None)] = True
        self._any_stopped = True

    def _alive(self, group: Group, members: Array) -> Group:
        if self._any_stopped and (stopped := self._stopped[members[group.rows]]).any():
            return group.chosen(np.flatnonzero(~stopped))
        return group

    def _call(self, plan: Plan, members: Array, args: Sequence[Rows], depth: int) -> Running:
        waiting = {
            0: [Group(np.arange(len(members)), dict(zip(plan.function.params, args, strict=True)))]
        }
        outputs = [Var(x) for x in plan.function.result_types]
        returned: list[Group] = []
        while waiting:
            at = min(waiting)
            group = self._alive(merged(self._backend, waiting.pop(at)), members)
            for action in (plan.fused if self._fusing else plan.ordered)[at]:
                if not len(group.rows):
                    break
                if isinstance(action, Apply):
                    self._apply(action, group)
                elif isinstance(action, Check):
                    if (failed := self._mask(action.failed, group)).any():
                        self.fail(members[group.rows[failed]], action.failure)
                        group = self._alive(group, members)
                elif isinstance(action, list):
                    yield from self._calls(plan, action, group, members[group.rows], depth)
                    group = self._alive(group, members)
            if not len(group.rows):
                continue
            self.running = members[group.rows]
            ways: list[tuple[Jump, Group]] = []
            match plan.blocks[at].terminator:
                case Return(values):
                    returned.append(
                        Group(
                            group.rows,
                            {x: self._rows(v, group) for x, v in zip(outputs, values, strict=True)},
                        )
                    )
                case Fail(failure):
                    self.fail(self.running, failure)
                case Jump() as jump:
                    ways = [(jump, group)]
                case Branch(condition, then, otherwise):
                    mask = self._mask(condition, group)
                    if (count := np.count_nonzero(mask)) in (0, len(mask)):
                        ways = [(then if count else otherwise, group)]
                    else:
                        ways = [(then, group), (otherwise, group)]
            for side, (jump, source) in enumerate(ways):
                target = plan.number[jump.target]
                kept = {x: source.values[x] for x in plan.live[target]}
                kept |= {
                    x: self._rows(v, source)
                    for x, v in zip(plan.blocks[target].params, jump.args, strict=True)
                }
                onward = Group(source.rows, kept)
                if len(ways) > 1:
                    onward = onward.chosen(np.flatnonzero(~mask if side else mask))
                waiting.setdefault(target, []).append(onward)
            yield None
        if not returned:
            return [self._rows(Undefined(x.type.member), Group(members, {})) for x in outputs]
        finished = merged(self._backend, returned)
        if len(finished.rows) == len(members) and (np.diff(finished.rows) > 0).all():
            return list(finished.values.values())
        # The row of a member that failed points at any result.
        order = np.zeros(len(members), np.int64)
        order[finished.rows] = np.arange(len(finished.rows))
        return list(finished.chosen(order).values.values())

    def _calls(
        self, caller: Plan, calls: list[Call], group: Group, members: Array, depth: int
    ) -> Generator[Any, Any, None]:
        callee, count = self._plans[calls[0].callee], len(members)
        if callee.function.foreign:
            for call in calls:
                self._call_foreign(callee, call, group)
            return
        if (
            calls[0].callee in self._cycles[caller.function.name]
            and (depth := depth + 1) > self._max_depth
        ):
            self.fail(members, Failure(RecursionError, TOO_DEEP, calls[0].location, limit=True))
            return
        args = [
            joined(self._backend, [self._rows(x, group) for x in column])
            for column in zip(*(call.args for call in calls), strict=True)
        ]
        members = np.tile(members, len(calls))
        # Narrow enough to reach the depth limit in twice the memory allowed, if need be.
        room = max((MEMORY_BYTES - self._held) // 4, MEMORY_BYTES // self._max_depth)
        width = max(_FEWEST_ROWS, room // callee.row_bytes)
        parts = []
        for start in range(0, len(members), width):
            rows = np.arange(start, min(start + width, len(members)))
            some = args if len(rows) == len(members) else [x.chosen(rows) for x in args]
            self._held += len(rows) * callee.row_bytes
            parts.append((yield self._call(callee, members[rows], some, depth)))
            self._held -= len(rows) * callee.row_bytes
        results = [joined(self._backend, column) for column in zip(*parts, strict=True)]
        for at, call in enumerate(calls):
            rows = np.arange(at * count, (at + 1) * count)
            own = results if len(calls) == 1 else [x.chosen(rows) for x in results]
            group.values.update(zip(call.results, own, strict=True))

    def _call_foreign(self, callee: Plan, call: Call, group: Group) -> None:
        assert callee.function.foreign is not None
        args, batched = (
            [self._read(x, group) for x in call.args],
            [x.type.is_batched for x in call.args],
        )
        rows = len(group.rows) if call.results[-1].type.is_batched else None
        results = callee.function.foreign(rows, args, batched, self._values.fixed)
        for var, result in zip(call.results, results, strict=True):
            self._define(var, self._backend.convert(result), group)

    def _apply(self, x: Apply, group: Group) -> None:
        if not x.result.type.is_batched and x.result in self._values.fixed:
            return
        if x.op is core.take and isinstance(array := x.args[0], Var) and array.type.is_batched:
            # A member's large array is read where it lies, however far the member has moved.
            rows = group.values[array]
            owners = self._backend.convert(rows.positions())
            result = self._values.take_own(x, rows.base, owners, self._read(x.args[1], group))
        else:
            result = self._values.apply(x, [self._read(arg, group) for arg in x.args])
        self._define(x.result, result, group)

    def _define(self, var: Var, value: Tensor, group: Group) -> None:
        if var.type.is_batched:
            group.values[var] = Rows(value)
        else:
            self._values.fixed[var] = value

    def _read(self, operand: Operand, group: Group) -> Tensor:
        if not (isinstance(operand, Var) and operand.type.is_batched):
            return self._values.read(operand)
        if (rows := group.values[operand]).picks is not None:
            group.values[operand] = rows = Rows(rows.tensor(self._backend))
        return rows.base

    def _rows(self, operand: Operand, group: Group) -> Rows:
        if isinstance(operand, Var) and operand.type.is_batched:
            return group.values[operand]
        if operand not in self._spread:
            self._spread[operand] = self._backend.reshape(
                self._values.read(operand), (1, *operand.type.sizes)
            )
        return Rows(self._spread[operand], np.zeros(len(group.rows), np.int64))

    def _mask(self, condition: Operand, group: Group) -> Array:
        mask = self._backend.to_numpy(self._read(condition, group))
        return mask if mask.ndim else np.full(len(group.rows), mask)
