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
    Instruction,
    Jump,
    Operand,
    Return,
    Undefined,
    Var,
)
from autobatch.lowering.depth import TOO_DEEP, TOO_LARGE
from autobatch.primops import core

# Calls in progress hold about this much. Past it, a wide call runs in narrower parts.
MEMORY_BYTES = 128 << 20
# A recursion fails if it comes to hold this much all the same.
_MOST_BYTES = 5 * MEMORY_BYTES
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
        self._is_over, self._held = False, 0
        # How many members have returned from the entry.
        self.finished = 0
        self._spread: dict[Operand, Tensor] = {}
        # The members in the block that ran last.
        self.running: Array = np.arange(size)

    def steps(self, plan: Plan, args: Sequence[Rows]) -> Generator[None, None, list[Rows]]:
        """Run the entry, with a pause after each block."""
        calls, results = [self._call(plan, self.running, args, 0, is_entry=True)], None
        while calls:
            if self._is_over:
                nobody = Group(np.arange(len(self.failures)), {})
                return [self._rows(Undefined(x.member), nobody) for x in plan.function.result_types]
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
        self._any_stopped, self._is_over = True, bool(self._stopped.all())

    def _alive(self, group: Group, members: Array) -> Group:
        if self._any_stopped and (stopped := self._stopped[members[group.rows]]).any():
            return group.chosen(np.flatnonzero(~stopped))
        return group

    def _call(
        self, plan: Plan, members: Array, args: Sequence[Rows], depth: int, is_entry: bool = False
    ) -> Running:
        waiting = {
            0: [Group(np.arange(len(members)), dict(zip(plan.function.params, args, strict=True)))]
        }
        outputs = [Var(x) for x in plan.function.result_types]
        returned: list[Group] = []
        while waiting:
            at = min(waiting)
            group = self._alive(merged(self._backend, waiting.pop(at)), members)
            end = plan.blocks[at].terminator
            for body, waves in (plan.fused if self._fusing else plan.ordered)[at]:
                tests = [end.condition] if isinstance(end, Branch) and not waves else []
                if len(group.rows):
                    group, answers = self._step(body, tests, group, members)
                for calls in waves:
                    if len(group.rows):
                        yield from self._calls(plan, calls, group, members[group.rows], depth)
                        group = self._alive(group, members)
            if not len(group.rows):
                continue
            self.running = members[group.rows]
            ways: list[tuple[Jump, Group]] = []
            match end:
                case Return(values):
                    self.finished += len(group.rows) * is_entry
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
                case Branch(_, then, otherwise):
                    (mask,) = answers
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

    def _step(
        self, body: Sequence[Instruction], tests: Sequence[Operand], group: Group, members: Array
    ) -> tuple[Group, list[Array]]:
        """The rows that pass the checks, and the values of `tests` for those.

        Primops never trap, so a row that fails may go on to the end of the step.
        """
        applies = [x for x in body if isinstance(x, Apply)]
        checks = [x for x in body if isinstance(x, Check)]
        for x in applies:
            self._apply(x, group)
        masks = self._masks([*(x.failed for x in checks), *tests], group)
        failing = [(x, mask) for x, mask in zip(checks, masks, strict=False) if mask.any()]
        if not failing:
            return group, masks[len(checks) :]
        for check, mask in failing:
            self.fail(members[group.rows[mask]], check.failure)
        kept = np.flatnonzero(~self._stopped[members[group.rows]])
        group = group.chosen(kept)
        if self._keep_going and self._backend.has_gradients and len(kept):
            # Once more without those rows, whose junk would reach the others' gradients.
            for x in applies:
                self._apply(x, group)
        return group, [mask[kept] for mask in masks[len(checks) :]]

    def _calls(
        self, caller: Plan, calls: list[Call], group: Group, members: Array, depth: int
    ) -> Generator[Any, Any, None]:
        callee, count = self._plans[calls[0].callee], len(members)
        if callee.function.foreign:
            for call in calls:
                self._call_foreign(callee, call, group)
            return
        if calls[0].callee in self._cycles[caller.function.name]:
            if (depth := depth + 1) > self._max_depth or self._held > _MOST_BYTES:
                message = TOO_DEEP if depth > self._max_depth else TOO_LARGE
                self.fail(members, Failure(RecursionError, message, calls[0].location, limit=True))
                return
        args = [
            joined(self._backend, [self._rows(x, group) for x in column])
            for column in zip(*(call.args for call in calls), strict=True)
        ]
        members = np.tile(members, len(calls))
        # Narrow enough to reach the depth limit in twice the memory allowed, if need be.
        room = max((MEMORY_BYTES - self._held) // 4, MEMORY_BYTES // self._max_depth)
        width = max(1, room // callee.row_bytes)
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
        *results, failed = callee.function.foreign(rows, args, batched, self._values.fixed)
        for var, result in zip(
            call.results, [*map(self._backend.convert, results), failed], strict=True
        ):
            self._define(var, result, group)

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

    def _masks(self, conditions: Sequence[Operand], group: Group) -> list[Array]:
        """Those that the backend holds come to the host together."""
        backend, count = self._backend, len(group.rows)
        found = [self._read(x, group) for x in conditions]
        if away := [at for at, x in enumerate(found) if not isinstance(x, np.ndarray | np.generic)]:
            rows = [
                found[at] if found[at].ndim else backend.broadcast(found[at], (count,))
                for at in away
            ]
            whole = backend.to_numpy(backend.concatenate(rows) if len(rows) > 1 else rows[0])
            for at, mask in zip(away, whole.reshape(len(away), count), strict=True):
                found[at] = mask
        return [mask if mask.ndim else np.full(count, mask) for mask in found]
