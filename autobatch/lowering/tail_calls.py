"""Turn tail recursion, of one function or of several in turn, into loops."""

from collections.abc import Sequence
from dataclasses import replace

from autobatch.instructions import Block, Function, Jump, Label, Program, Var
from autobatch.instructions.flow import with_blocks, with_functions
from autobatch.instructions.graphs import components
from autobatch.instructions.traversal import clone, tail_call
from autobatch.lowering.alternatives import Alternatives


def loop_tail_calls(program: Program) -> Program:
    functions = dict(program.functions)
    # A root that leads to every function, since tail calls alone may not.
    graph = {"": list(functions)} | {
        name: [call.callee for block in function.blocks if (call := tail_call(block))]
        for name, function in functions.items()
    }
    for names in components("", graph)[1:]:
        if len(names) > 1 or names[0] in graph[names[0]]:
            group = [program.functions[name] for name in names]
            functions |= {function.name: _as_loop(function, group) for function in group}
    return with_functions(program, functions.values())


def _as_loop(function: Function, group: Sequence[Function]) -> Function:
    """One loop holds the whole group, and its head picks the function to go on with."""
    position = {member.name: at for at, member in enumerate(group)}
    state = Alternatives([member.params for member in group])
    head = Label()
    params = tuple(Var(param.type, param.name) for param in function.params)
    enter = Jump(head, state.pack(position[function.name], params))
    copies = [clone(member.blocks) for member in group]
    starts = [Jump(copy[0].label, state.unpack(at)) for at, copy in enumerate(copies)]
    blocks = [Block(Label(), params, (), enter)]
    blocks += state.dispatch(Block(head, state.variables, (), enter), starts)
    for block in (block for copy in copies for block in copy):
        call = tail_call(block)
        if call and call.callee in position:
            again = Jump(head, state.pack(position[call.callee], call.args))
            block = replace(block, body=block.body[:-1], terminator=again)
        blocks.append(block)
    return with_blocks(function, blocks)
