"""Write LLVM IR as text, with structured control flow and mutable variables."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple


class Reg(NamedTuple):
    """An LLVM value."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def word(value: int) -> Reg:
    return Reg("i64", str(value))


YES, NO = Reg("i1", "true"), Reg("i1", "false")


def listed(regs: Iterable[Reg]) -> str:
    return ", ".join(map(str, regs))


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, Code] = {}

    def define(self, name: str, returns: str, params: Iterable[str], linkage: str = "") -> "Code":
        self.functions[name] = Code(self, name, returns, params, linkage)
        return self.functions[name]

    def __str__(self) -> str:
        outside = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*outside, *map(str, self.functions.values())])


class Variable(NamedTuple):
    """A place in memory. LLVM keeps those of `Code.variable` in registers."""

    code: "Code"
    type: str
    address: Reg

    def get(self) -> Reg:
        return self.code.load(self.type, self.address)

    def set(self, value: Reg) -> None:
        self.code.store(value, self.address)


def get_all(variables: Iterable[Variable]) -> list[Reg]:
    return [variable.get() for variable in variables]


def set_all(variables: Iterable[Variable], values: Iterable[Reg]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.set(value)


class Code:
    """The body of one function. Only names made here reach LLVM, never the user's."""

    def __init__(
        self, module: Module, name: str, returns: str, params: Iterable[str], linkage: str
    ) -> None:
        self.module, self._returns = module, returns
        self.params = [Reg(kind, f"%p{at}") for at, kind in enumerate(params)]
        self.attributes = "nounwind"
        self._head = f"define {linkage} {returns} @{name}({listed(self.params)})"
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()
        self._open = True

    def __str__(self) -> str:
        return "\n".join([f"{self._head} {self.attributes} {{", *self._slots, *self._lines, "}"])

    def do(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, kind: str, text: str) -> Reg:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {text}")
        return Reg(kind, name)

    def op(self, opcode: str, a: Reg, b: Reg | int) -> Reg:
        return self.emit(a.type, f"{opcode} {a}, {b.name if isinstance(b, Reg) else b}")

    def test(self, relation: str, a: Reg, b: Reg | int) -> Reg:
        """Compare two scalar integers or pointers."""
        return Reg("i1", self.op(f"icmp {relation}", a, b).name)

    def select(self, condition: Reg, a: Reg, b: Reg) -> Reg:
        return self.emit(a.type, f"select {condition}, {a}, {b}")

    def convert(self, opcode: str, value: Reg, kind: str) -> Reg:
        return value if value.type == kind else self.emit(kind, f"{opcode} {value} to {kind}")

    def call(self, returns: str, name: str, *args: Reg) -> Reg:
        self.module.declarations[name] = (
            f"declare {returns} @{name}({', '.join(x.type for x in args)})"
        )
        if returns == "void":
            self.do(f"call void @{name}({listed(args)})")
            return NO
        return self.emit(returns, f"call {returns} @{name}({listed(args)})")

    def offset(self, base: Reg, kind: str, index: Reg | int) -> Reg:
        index = word(index) if isinstance(index, int) else index
        return self.emit("ptr", f"getelementptr {kind}, {base}, {index}")

    def load(self, kind: str, address: Reg, suffix: str = "") -> Reg:
        return self.emit(kind, f"load {kind}, {address}{suffix}")

    def store(self, value: Reg, address: Reg, suffix: str = "") -> None:
        self.do(f"store {value}, {address}{suffix}")

    def slot(self, kind: str) -> Variable:
        """A variable that has no value yet."""
        address = Reg("ptr", f"%v{next(self._numbers)}")
        self._slots.append(f"{address.name} = alloca {kind}")
        return Variable(self, kind, address)

    def variable(self, value: Reg) -> Variable:
        variable = self.slot(value.type)
        variable.set(value)
        return variable

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def end(self, text: str) -> None:
        """End the current block, unless it is ended."""
        if self._open:
            self._lines.append(text)
        self._open = False

    def give(self, values: Iterable[Reg]) -> None:
        """Return a record that starts with `values`."""
        record = Reg(self._returns, "undef")
        for at, value in enumerate(values):
            record = self.emit(record.type, f"insertvalue {record}, {value}, {at}")
        self.end(f"ret {record}")

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}")

    def begin(self, label: str) -> None:
        """Start a block. The current one falls into it."""
        self.jump(label)
        self._lines.append(f"{label}:")
        self._open = True

    def jump_if(self, condition: Reg, label: str, rare: bool = False) -> None:
        onward = self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.end(f"br {condition}, label %{label}, label %{onward}{weights}")
        self.begin(onward)

    @contextmanager
    def when(self, condition: Reg, rare: bool = False) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.jump_if(condition, inside, rare)
        self.jump(after)
        self.begin(inside)
        yield
        self.begin(after)

    @contextmanager
    def loop(self) -> Iterator[str]:
        """Repeat the body until it jumps to the label given."""
        head, after = self.label(), self.label()
        self.begin(head)
        yield after
        self.jump(head)
        self.begin(after)

    @contextmanager
    def count(self, stop: Reg, step: int = 1) -> Iterator[Reg]:
        """Count from zero up to `stop`, which must be positive."""
        position = self.variable(word(0))
        with self.loop() as after:
            yield (now := position.get())
            position.set(following := self.op("add", now, step))
            self.jump_if(self.test("sge", following, stop), after)
