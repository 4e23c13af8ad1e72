"""The limit on the depth of recursion."""

from dataclasses import replace

from autobatch.instructions import (
    INT,
    Builder,
    Call,
    Const,
    Function,
    Operand,
    Program,
    Shared,
    Var,
)
from autobatch.instructions.flow import call_cycles, with_functions
from autobatch.primops import Term

TOO_DEEP = "maximum recursion depth exceeded; if the recursion does end, raise max_stack_depth"
TOO_LARGE = "the values that the recursion keeps need more memory than the engine allows"


def check_depth(depth: Term, limit: Operand) -> None:
    """Fail the members that have no room for one more call."""
    (depth >= Term(depth.emitter, limit)).fails(RecursionError, TOO_DEEP, limit=True)


def count_depth(program: Program) -> Program:
    """Pass the depth as an argument, so that later passes may reshape the calls.

    The limit becomes the last shared input.
    """
    cycles, limit = call_cycles(program), Shared(INT, "max_stack_depth")

    def counted(function: Function) -> Function:
        if function.foreign:
            return function
        param = Var(INT, "depth")
        depth = Const.of(0) if function is program.main else param
        blocks = []
        for block in function.blocks:
            builder = Builder()
            for x in block.body:
                if isinstance(x, Call) and not program.functions[x.callee].foreign:
                    builder.location, inside = x.location, Term(builder, depth)
                    if x.callee in cycles[function.name]:
                        check_depth(inside, limit)
                        inside += 1
                    x = replace(x, args=(*x.args, inside.operand))
                builder.current.body.append(x)
            blocks.append(replace(block, body=tuple(builder.current.body)))
        if depth is param:
            blocks[0] = replace(blocks[0], params=(*function.params, param))
        return replace(function, blocks=tuple(blocks))

    functions = map(counted, program.functions.values())
    return replace(with_functions(program, functions), shared=(*program.shared, limit))
