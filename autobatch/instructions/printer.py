"""Show the IR as text."""

from collections.abc import Iterable

from autobatch.instructions.errors import Failure
from autobatch.instructions.flow import unused_name
from autobatch.instructions.nodes import (
    Apply,
    Block,
    Branch,
    Call,
    Check,
    Const,
    Fail,
    Function,
    Instruction,
    Jump,
    Label,
    Operand,
    Program,
    Return,
    Shared,
    Terminator,
    Undefined,
    Var,
)
from autobatch.instructions.traversal import reads


def format_program(program: Program) -> str:
    shared = "\n".join(f"shared ${slot.name}: {slot.type}" for slot in program.shared)
    functions = [format_function(function) for function in program.functions.values()]
    return "\n\n".join(filter(None, [shared, *functions]))


def format_function(function: Function) -> str:
    printer = Printer(block.label for block in function.blocks)
    if function.foreign:
        return printer.heading(function, function.blocks[0])
    lines = []
    for block in function.blocks:
        lines.append(f"{printer.heading(function, block)}:")
        lines += [f"    {printer.node(node)}" for node in (*block.body, block.terminator)]
    return "\n".join(lines)


class Printer:
    """Gives variables and blocks short names, in order of appearance."""

    def __init__(self, labels: Iterable[Label] = ()) -> None:
        self.labels = {label: f"block{number}" for number, label in enumerate(labels)}
        self._names: dict[Var, str] = {}

    def operand(self, operand: Operand) -> str:
        match operand:
            case Const():
                return repr(operand.array.tolist())
            case Shared():
                return f"${operand.name}"
            case Undefined():
                return "undefined"
        if operand not in self._names:
            name = operand.name or str(len(self._names))
            self._names[operand] = unused_name(f"%{name}", self._names.values())
        return self._names[operand]

    def listed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def typed(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self.operand(var)}: {var.type}" for var in variables)

    def heading(self, function: Function, block: Block) -> str:
        params = f"({self.typed(block.params)})"
        if block is not function.blocks[0]:
            return self.labels[block.label] + (params if block.params else "")
        kind = "foreign function" if function.foreign else "function"
        return f"{kind} {function.name}{params} -> ({', '.join(map(str, function.result_types))})"

    def node(self, node: Instruction | Terminator) -> str:
        args = self.listed(reads(node))
        match node:
            case Apply(result, op, _, attrs):
                static = f"[{', '.join(map(str, attrs))}]" if attrs else ""
                return f"{self.typed([result])} = {op.name}{static} {args}"
            case Call(results, callee):
                return f"{self.typed(results)}{' = ' if results else ''}call {callee}({args})"
            case Check(_, failure):
                return f"if {args} {_failing(failure)}"
            case Fail(failure):
                return _failing(failure)
            case Jump():
                return f"jump {self._edge(node)}"
            case Branch(condition, then, otherwise):
                return (
                    f"branch {self.operand(condition)}, {self._edge(then)}, {self._edge(otherwise)}"
                )
            case Return():
                return f"return {args}".rstrip()

    def _edge(self, jump: Jump) -> str:
        return self.labels[jump.target] + (f"({self.listed(jump.args)})" if jump.args else "")


def _failing(failure: Failure) -> str:
    return f"fail {failure.error.__name__}"
