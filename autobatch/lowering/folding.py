"""Fold constants, reuse what is already computed, and expand definitions."""

from collections.abc import Callable, Container, Hashable

from autobatch.instructions import (
    FALSE,
    NOWHERE,
    TRUE,
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Const,
    Fail,
    Failure,
    Function,
    Instruction,
    Label,
    Operand,
    PrimOp,
    Terminator,
    Var,
)
from autobatch.instructions.flow import Flow, with_blocks
from autobatch.instructions.interpreter import evaluate
from autobatch.instructions.traversal import rename
from autobatch.lowering.rules import COMMUTATIVE, RULES
from autobatch.primops import DEFINITIONS, Term, core


class Folder:
    """Emits into `body` only what cannot be simplified away.

    Results are remembered under the current `scope`, and reused where `visible` admits that
    scope. Primops in `expanded` are replaced by their definitions.
    """

    def __init__(
        self, visible: Callable[[Hashable], bool], expanded: Container[PrimOp] = ()
    ) -> None:
        self.body: list[Instruction] = []
        self.location = NOWHERE
        self.scope: Hashable = None
        self._visible, self._expanded = visible, expanded
        self._origins: dict[Operand, Apply] = {}
        self._known: dict[Hashable, list[tuple[Hashable, Operand]]] = {}

    def recall(self, key: Hashable) -> Operand | None:
        for scope, operand in self._known.get(key, ())[-4:]:
            if self._visible(scope):
                return operand
        return None

    def _remember(self, key: Hashable, operand: Operand) -> None:
        self._known.setdefault(key, []).append((self.scope, operand))

    def assume(self, condition: Operand, holds: bool) -> None:
        """Note the value that a bool has throughout the current scope."""
        self._remember(condition, TRUE if holds else FALSE)
        if (origin := self._origins.get(condition)) and origin.op is core.invert:
            self.assume(origin.args[0], not holds)

    def apply(self, op: PrimOp, *args: Operand, attrs: tuple[Hashable, ...] = ()) -> Operand:
        return self._apply(op, args, attrs, None)

    def keep(self, x: Apply) -> Operand:
        """Like `apply`, but an instruction that cannot be simplified keeps its variable."""
        self.location = x.location
        if x.op.in_order:
            self.body.append(x)
            return x.result
        return self._apply(x.op, x.args, x.attrs, x)

    def _apply(
        self, op: PrimOp, args: tuple[Operand, ...], attrs: tuple[Hashable, ...], old: Apply | None
    ) -> Operand:
        constants = [arg for arg in args if isinstance(arg, Const)]
        if len(constants) == len(args):
            return evaluate(self, op, constants, attrs)
        if constants and op in COMMUTATIVE and isinstance(args[0], Const):
            args, old = args[::-1], None
        if op in RULES:
            simpler = RULES[op](self._origins, *(Term(self, arg) for arg in args))
            if simpler is not None and simpler.operand.type == op.infer(args, attrs):
                return simpler.operand
        if op in self._expanded and op in DEFINITIONS:
            return DEFINITIONS[op](self, *args, *attrs)
        if (result := self.recall((op, args, attrs))) is None:
            new = old or Apply(Var(op.infer(args, attrs)), op, args, attrs, self.location)
            self._origins[result := new.result] = new
            self.body.append(new)
            self._remember((op, args, attrs), result)
        return result

    def check(
        self, failed: Operand, error: type[BaseException], message: str, limit: bool = False
    ) -> None:
        self.fail_if(failed, Failure(error, message, self.location, limit))

    def fail_if(self, failed: Operand, failure: Failure) -> None:
        if (self.recall(failed) or failed) != FALSE:
            self.body.append(Check(failed, failure))
            if isinstance(failed, Var):
                self.assume(failed, False)


def fold(function: Function, expanded: Container[PrimOp] = ()) -> Function:
    flow = Flow(function)
    dominates = flow.dominators.dominates
    folder: Folder = Folder(lambda scope: dominates(scope, folder.scope), expanded)  # type: ignore[arg-type]
    names: dict[Var, Operand] = {}
    done: dict[Label, Block] = {}
    for block in function.blocks:
        folder.scope, folder.body = block.label, []
        sources = flow.predecessors[block.label]
        if len(sources) == 1 and isinstance(branch := done[sources[0]].terminator, Branch):
            folder.assume(branch.condition, branch.then.target is block.label)
        for instruction in block.body:
            match rename(instruction, names):
                case Apply() as x:
                    if (result := folder.keep(x)) is not x.result:
                        names[x.result] = result
                case Check(failed, failure):
                    folder.fail_if(failed, failure)
                case Call() as call:
                    folder.body.append(call)
        body, end = folder.body, _decide(folder, rename(block.terminator, names))
        for at, instruction in enumerate(body):
            if isinstance(instruction, Check) and instruction.failed == TRUE:
                body, end = body[:at], Fail(instruction.failure)
                break
        done[block.label] = Block(block.label, block.params, tuple(body), end)
    return with_blocks(function, done.values())


def _decide(folder: Folder, end: Terminator) -> Terminator:
    if isinstance(end, Branch):
        condition = folder.recall(end.condition) or end.condition
        if isinstance(condition, Const) or end.then == end.otherwise:
            return end.then if condition == TRUE else end.otherwise
    return end
