"""Random programs: branches, loops, recursion, tuples, arrays, writes and failures.

Every program ends. Each variable keeps to one type, so that the plain loop is an exact reference:
a name's first letter is that type.
"""

import re

INTS = ("i0", "i1", "i2", "i3")
FLOATS = ("x0", "x1", "x2")
PREAMBLE = """\
import math
import numpy as np
COUNTS = np.array([3, -1, 4, 1, -5, 9, 2])
GRID = np.arange(12.0).reshape(3, 4) / 7 + 1
STEPS = (2, 7, 1, 8, 2, 8)
class Refused(LookupError):
    pass
"""


class Writer:
    """Writes programs on scalars. `statements` is about how many more it may write."""

    parameters = ""

    def __init__(self, random, statements):
        self.random, self.statements = random, statements
        self.lines = []
        self.functions = [f"g{at}" for at in range(random.choice((1, 1, 1, 2, 3)))]
        self.fuel_names = 0

    def pick(self, *options):
        return self.random.choice(options)

    def fill(self, template, depth):
        """Replace each hole, such as `{i}`, with a new expression of that kind."""
        return re.sub(r"\{(\w)\}", lambda hole: self.makers()[hole[1]](depth - 1), template)

    def makers(self):
        return {"i": self.integer, "x": self.real, "b": self.truth}

    def integer(self, depth):
        if depth <= 0 or self.random.random() < 0.2:
            return self.pick(*INTS, *INTS, str(self.random.randint(0, 9)), "(-3)")
        template = self.pick(
            *("({i} + {i})", "({i} - {i})", "({i} * {i} % 1009)", "({i} // 3)", "({i} % 8)"),
            *("({i} // ({i} | 1))", "({i} % ({i} | 1))", "({i} // -4)", "({i} & {i})"),
            *("({i} ^ {i})", "({i} >> ({i} & 7))", "(({i} & 255) << 3)", "(-{i})", "(~{i})"),
            *("abs({i})", "min({i}, {i})", "max({i}, {i}, {i})", "({i} if {b} else {i})"),
            *("({i} and {i})", "({i} or {i})", "int(COUNTS[{i} % 7])", "STEPS[{i} % 12 - 6]"),
            *("({b} + {i})", "round({x} % 50)", "math.floor({x} % 9 - 4)", "({i} % 5) ** 3"),
            *("math.gcd({i}, {i})", "divmod({i}, 7)[{i} & 1]", "(100 // ({i} - 17))"),
            *("({i}, {i}, {i})[{i} % 3]", "(({i}, {x}) < ({i}, {x})) * 3", "(i3 := {i} % 99)"),
            *("sum(k * {i} % 5 for k in range(level + 1))", "(lambda n: n - 1)({i})"),
        )
        return self.fill(template, depth)

    def real(self, depth):
        if depth <= 0 or self.random.random() < 0.2:
            return self.pick(*FLOATS, *FLOATS, "0.5", "3.0", "(-1.25)")
        template = self.pick(
            *("({x} + {x})", "({x} - {i})", "({x} * {x} % 37.5)", "({x} / 3)", "({i} / 8)"),
            *("({i} / ({i} | 1))", "({x} // 0.7)", "(-{x})", "abs({x})", "min({x}, {x})"),
            *("math.sqrt(abs({x}))", "({x} if {b} else {x})", "float(GRID[{i} % 3, {i} % 4 - 4])"),
            *("float(GRID[{i} % 3][1])", "({x} / ({x} - 3.0))", "math.copysign({x}, {x})"),
            *("math.sqrt({x} + 40)", "round({x} % 100, 2)"),
        )
        return self.fill(template, depth)

    def truth(self, depth):
        simple = ("({i} < {i})", "({i} % 2 == 0)", "({x} > {x})", "({i} >= {x})", "({i} != 2)")
        nested = ("({b} and {b})", "({b} or {b})", "(not {b})", "({i} < {i} <= {i})")
        return self.fill(self.pick(*simple, *(nested if depth > 0 else ())), depth)

    def line(self, indent, template):
        self.lines.append("    " * indent + self.fill(template, self.pick(2, 2, 2, 3)))

    def call(self):
        self.calls -= 1
        arguments = "level - 1, {i} % 1000, {i} % 50, {x} % 100" + self.more_arguments()
        return f"{self.pick(*self.functions)}({arguments})"

    def more_arguments(self):
        return ""

    def result(self):
        return "{i}, {x}"

    def suite(self, indent, in_loop):
        for _ in range(self.random.randint(1, 4 if indent < 3 else 2)):
            self.statements -= 1
            self.statement(indent, in_loop)
            if self.statements < 0:
                break

    def statement(self, indent, in_loop):
        kinds = ["int", "int", "float", "swap", "leave"]
        kinds += ["if", "if", "for", "while"] if indent < 4 and self.statements > 0 else []
        kinds += ["call", "calls", "tail"] if self.calls > 0 else []
        i, j, x = self.pick(*INTS), self.pick(*INTS), self.pick(*FLOATS)
        match self.pick(*kinds):
            case "int":
                self.line(indent, self.pick(i + " = {i} % 10007", i + " += {i} % 7"))
            case "float":
                self.line(indent, self.pick(x + " = {x} % 1000", x + " -= {x} % 2"))
            case "swap":
                self.line(indent, f"{i}, ({j}, {x}) = {j}, ({i}, {{x}} % 64)")
            case "leave":
                self.line(indent, "if {b}:")
                rarely = ("assert {i} % 16", "i0 = int(COUNTS[{i} % 64 // 9])")
                rarely += ("if {i} % 9 == 0: raise Refused(i1, f'at {i0:3}')", "1 / ({i} % 11)")
                jumps = ("break", "continue") * 2 if in_loop else ()
                self.line(indent + 1, self.pick(*[f"return {self.result()}"] * 2, *rarely, *jumps))
            case "if":
                for head in ("if {b}:", "elif {b}:", "else:")[:: self.pick(1, 2, 3)]:
                    self.line(indent, head)
                    self.suite(indent + 1, in_loop)
            case "for":
                bounds = ("3", "11", "{i} % 6", "{i} % 4, {i} % 9", "{i} % 9, 0, -2", "level")
                self.line(indent, f"for {i} in range({self.pick(*bounds)}):")
                self.loop_body(indent, in_loop)
            case "while":
                self.fuel_names += 1
                fuel = f"fuel{self.fuel_names}"
                self.line(indent, fuel + " = {i} % 13")
                self.line(indent, f"while {fuel} > 0{self.pick('', ' and {b}')}:")
                self.line(indent + 1, f"{fuel} -= 1")
                self.loop_body(indent, in_loop)
            case "call":
                self.line(indent, "if level > 0 and {b}:")
                self.line(indent + 1, f"{i}, {x} = {self.call()}")
            case "calls":
                self.line(indent, "if level > 0:")
                self.line(indent + 1, f"{i} = ({self.call()}[0] + {self.call()}[0]) % 4099")
            case "tail":
                self.line(indent, "if level > 0 and {b}:")
                self.line(indent + 1, f"return {self.call()}")

    def loop_body(self, indent, in_loop):
        # A call in nested loops would multiply the work at every level of recursion.
        calls, self.calls = self.calls, 0 if in_loop else min(self.calls, 1)
        self.suite(indent + 1, True)
        self.calls = calls
        if self.random.random() < 0.2:
            self.line(indent, "else:")
            self.suite(indent + 1, in_loop)

    def start(self):
        self.line(1, "i2, i3, x1, x2 = 1, i0 - i1, 0.25, x0 * 2")

    def entry(self):
        self.line(0, "f0 = g0")

    def program(self):
        share = -(-self.statements // len(self.functions))
        for name in self.functions:
            self.calls, self.statements = 3, share
            self.line(0, f"def {name}(level, i0, i1, x0{self.parameters}):")
            self.start()
            while self.statements > 0:
                self.suite(1, False)
            self.line(1, f"return {self.result()}")
        self.entry()
        return PREAMBLE + "\n".join(self.lines) + "\n"


class ArrayWriter(Writer):
    """Adds rows of ints `a`, a row of floats `v` and a matrix `m`. Callees write to their `a0`.

    A `doubtful` program may make two names one array on only some paths, and so be refused.
    """

    parameters = ", a0, a1"

    def __init__(self, random, statements, doubtful):
        super().__init__(random, statements)
        self.size, self.doubtful = random.choice((2, 3, 6, 6, 9, 18)), doubtful
        self.lines += [
            f"N = {self.size}",
            "RAMP = np.arange(N) % 5 + 1",
            "MIX = np.eye(N, k=1, dtype=int) - 1",
        ]
        self.lines += ["def bump(a, i):", "    a[i % N] += 1", "    return a[::-1] + i % 3"]

    def makers(self):
        return super().makers() | {
            "a": self.row,
            "k": self.index,
            "n": lambda _: self.pick("a0", "a1", "a2"),
        }

    def index(self, depth):
        return self.fill(
            self.pick(*["{i} % N"] * 5, "{i} % N - N", "-1", "0", "{i} % (N + 1) * (level > 1)"),
            depth,
        )

    def row(self, depth):
        """A new array."""
        simple = (
            "({n} + {i} % 9)",
            "{n}.copy()",
            "({n}[::-1] * 2 % 31)",
            "np.roll({n}, 1)",
            "np.full(N, {i} % 7)",
        )
        nested = (
            *(
                "({a} - {n})",
                "np.where({n} > {a}, {n}, RAMP)",
                "({n}[{a} % N] + 0)",
                "np.sort({a})",
            ),
            *("(np.cumsum({a}) % 50)", "np.maximum({a}, {n}[{k}])", "(MIX @ {a} % 41)"),
            *("({a} if {b} else {a})", "np.concatenate(({n}[1:], {a}[:1]))", "bump({n}, {i})"),
            *(
                "(m0[{i} % 2] + 1)",
                "(m0.sum(0) % 23)",
                "((m0 * {a})[1] % 19)",
                "(v0 > {x}).astype(int)",
            ),
        )
        return self.fill(self.pick(*simple, *(nested if depth > 0 else ())), depth)

    def integer(self, depth):
        if depth <= 0 or self.random.random() < 0.65:
            return super().integer(depth)
        reads = (
            "{n}[{k}]",
            "{n}[{k}]",
            "{a}[{k}]",
            "{a}.sum()",
            "{n}.max()",
            "np.argmin({a})",
            "{n} @ RAMP",
        )
        return self.fill(f"int({self.pick(*reads, 'm0[{i} % 2, {k}]', 'm0[1][{k}]')})", depth)

    def real(self, depth):
        if depth <= 0 or self.random.random() < 0.8:
            return super().real(depth)
        return self.fill(self.pick("float(v0[{k}])", "float(np.abs(v0).min())"), depth)

    def more_arguments(self):
        return self.pick(", a0, a1", ", a1, a0", ", a2, {a}", ", a0, a0", ", {a}, a2", ", a0, a2")

    def result(self):
        return "({i} + int(a2 @ RAMP + m0[1] @ RAMP)) % 5003, {x} + float(v0[-1])"

    def statement(self, indent, in_loop):
        if self.random.random() < 0.55:
            return super().statement(indent, in_loop)
        writes = (
            *("{n}[{k}] = {i} % 100", "{n}[{k}] = {i} % 100", "{n}[{k}] += {i} % 7", "{n} %= 61"),
            *("a2 = {a} % 97", "{n}[:] = {a} % 89", "{n}[1:] = {n}[:-1]", "{n}[::2] -= 1"),
            *(
                "a0[i2 % N], a0[i3 % N] = a0[i3 % N], a0[i2 % N]",
                "{n}[{n} > {i}] = 2",
                "bump({n}, {i})",
            ),
            *(
                "m0[{i} % 2, {k}] = {i} % 30",
                "m0[{i} % 2] = {a} % 43",
                "m0[:, {k}] += 1",
                "m0 = m0[::-1] + 0",
            ),
            *(
                "v0[{k}] = {x} % 9",
                "v0 = v0 * 0.5 + {n} % 4",
                "v0 -= 0.25",
                "view = {n}[1:]; view[-1] = {i} % 5",
            ),
        )
        aliases = (
            "a2 = {n}",
            "a1, a2 = a2, a1",
            "a0 = a1 if {b} else {a}",
            "a2 = m0[{i} % 2]",
            "a1 = a2[::-1]",
        )
        self.line(indent, self.pick(*writes, *(aliases if self.doubtful else ())))

    def start(self):
        super().start()
        self.line(1, "a2, v0, m0 = RAMP * (i0 % 9), np.ones(N) * x1, np.zeros((2, N), int)")

    def entry(self):
        self.line(0, "def f0(level, i0, i1, x0):")
        self.line(1, "a0, a1 = RAMP + i1 % 5, np.arange(N)")
        self.line(1, "i0, x0 = g0(level, i0, i1, x0, a0, a1)")
        self.line(1, "return i0 + int((a0 - 3 * a1) @ RAMP), x0")


def random_program(random, doubtful=False):
    """The source of a module whose `f0(level, i0, i1, x0)` returns an int and a float."""
    statements = random.choice((1, 2, 2, 3, 3, 5, 5, 12))
    if random.random() < 0.6:
        return Writer(random, statements).program()
    return ArrayWriter(random, statements, doubtful and random.random() < 0.4).program()
