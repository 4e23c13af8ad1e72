"""Build a program from blocks and primops, with tuples and without types, and run it anywhere.

It is this function:

    def fibonacci_pair(n):
        if n == 0:
            return 1, (1, 0)
        a, (b, calls) = fibonacci_pair(n - 1)
        return b, (a + b, calls + 1)
"""

import numpy as np

import autobatch
from autobatch.instructions import Branch, Builder, Const, Program, Return, Var
from autobatch.primops import core, defined

zero, one = Const.of(0), Const.of(1)
n, answer = Var(name="n"), Var(name="answer")
builder = Builder([n])
base, step, finish = builder.block(), builder.block(), builder.block([answer])
builder.end(Branch(builder.apply(core.equal, n, zero), base.jump(), step.jump()))

builder.current = base
builder.end(finish.jump(builder.pack(one, builder.pack(one, zero))))

builder.current = step
(earlier,) = builder.call("fibonacci_pair", [builder.apply(core.subtract, n, one)])
a, rest = builder.item(earlier, 0), builder.item(earlier, 1)
b, calls = builder.item(rest, 0), builder.item(rest, 1)
total = builder.apply(defined.CHECKED[core.add], a, b)
builder.end(finish.jump(builder.pack(b, builder.pack(total, builder.apply(core.add, calls, one)))))

builder.current = finish
builder.end(Return((answer,)))

program = Program({"fibonacci_pair": builder.finish("fibonacci_pair")}, entry="fibonacci_pair")
print(program)
for engine in ("native", "stackless", "masked"):
    value, (_, depth) = autobatch.batch(program, engine=engine)(np.array([6, 7, 8, 9]))
    print(engine, value, depth)
