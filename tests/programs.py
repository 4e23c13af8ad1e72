"""Random programs: branches, loops, recursion, tuples, shared arrays and failures.

Every program ends. Each variable keeps to ints or to floats, so that the plain loop is an exact
reference: a name's first letter is its type.
"""

INTS = ("i0", "i1", "i2", "i3")
FLOATS = ("x0", "x1", "x2")
PREAMBLE = """\
import math
import numpy as np
COUNTS = np.array([3, -1, 4, 1, -5, 9, 2])
GRID = np.arange(12.0).reshape(3, 4) / 7 + 1
STEPS = (2, 7, 1, 8, 2, 8)
"""


class Writer:
    def __init__(self, random):
        self.random = random
        self.lines = []
        self.functions = [f"f{at}" for at in range(random.randint(1, 3))]
        self.fuel_names = 0

    def pick(self, *options):
        return self.random.choice(options)

    def fill(self, template, depth):
        """Replace each `{i}`, `{x}` and `{b}` with a new int, float or bool expression."""
        makers = {"{i}": self.integer, "{x}": self.real, "{b}": self.truth}
        for hole, make in makers.items():
            while hole in template:
                template = template.replace(hole, make(depth - 1), 1)
        return template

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
        self.lines.append("    " * indent + self.fill(template, 3))

    def call(self):
        self.calls -= 1
        return self.pick(*self.functions) + "(level - 1, {i} % 1000, {i} % 50, {x} % 100)"

    def suite(self, indent, in_loop):
        for _ in range(self.random.randint(1, 4 if indent < 3 else 2)):
            self.statement(indent, in_loop)

    def statement(self, indent, in_loop):
        kinds = ["int", "int", "float", "swap", "leave"]
        kinds += ["if", "if", "for", "while"] if indent < 4 else []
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
                jumps = ("break", "continue") * 2 if in_loop else ()
                self.line(indent + 1, self.pick("return {i}, {x}", *rarely, *jumps))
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


def random_program(random):
    """The source of a module whose `f0(level, i0, i1, x0)` returns an int and a float."""
    writer = Writer(random)
    for name in writer.functions:
        writer.calls = 3
        writer.line(0, f"def {name}(level, i0, i1, x0):")
        writer.line(1, "i2, i3, x1, x2 = 1, i0 - i1, 0.25, x0 * 2")
        writer.suite(1, False)
        writer.suite(1, False)
        writer.line(1, "return {i}, {x}")
    return PREAMBLE + "\n".join(writer.lines) + "\n"
