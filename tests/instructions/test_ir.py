from dataclasses import replace

import pytest

from autobatch.instructions import (
    FLOAT,
    INT,
    Branch,
    Builder,
    Const,
    Jump,
    Label,
    MalformedProgramError,
    Program,
    Return,
    Var,
    format_program,
    interpret,
    verify,
)
from autobatch.primops import Term


def triangle():
    n = Var(INT, "n")
    builder = Builder([n])
    base, step, size = builder.block(), builder.block(), Term(builder, n)
    (size < 0).fails(ValueError, "negative")
    builder.end(Branch(size.equals(0).operand, base.jump(), step.jump()))
    builder.current = base
    builder.end(Return((Const.of(0),)))
    builder.current = step
    (rest,) = builder.call("triangle", [(size - 1).operand], [INT])
    builder.end(Return(((size + Term(builder, rest)).operand,)))
    entry = Builder([m := Var(INT, "n")])
    entry.end(Return(entry.call("triangle", [m], [INT])))
    functions = {"main": entry.finish("main", [INT]), "triangle": builder.finish("triangle", [INT])}
    return Program(functions, "main")


def test_the_printer_shows_blocks_types_and_checks():
    assert format_program(triangle()).split("\n\n")[1].splitlines() == [
        "function triangle(%n: int64) -> (int64):",
        "    %1: bool = less %n, 0",
        "    if %1 fail ValueError",
        "    %2: bool = equal %n, 0",
        "    branch %2, block1, block2",
        "block1:",
        "    return 0",
        "block2:",
        "    %3: int64 = subtract %n, 1",
        "    %4: int64 = call triangle(%3)",
        "    %5: int64 = add %n, %4",
        "    return %5",
    ]


def test_the_interpreter_recurses_past_pythons_limit_and_raises_failures():
    verify(triangle())
    assert interpret(triangle(), [2000]) == [2001000]
    with pytest.raises(ValueError, match="negative"):
        interpret(triangle(), [-1])


def test_the_builder_computes_constants_and_rejects_mixed_dtypes():
    builder = Builder()
    assert (Term(builder, Const.of(2)) * 21).constant == 42 and not builder.current.body
    with pytest.raises(TypeError, match="int64, float64"):
        Term(builder, Var(INT)) + Term(builder, Var(FLOAT))


@pytest.mark.parametrize(
    ("ending", "problem"),
    [
        (lambda blocks: Return((Const.of(0.5),)), r"expected \(int64\), found \(float64\)"),
        (lambda blocks: Return((blocks[2].body[0].result,)), "may not be defined"),
        (lambda blocks: Jump(Label()), "leads out of the function"),
        (lambda blocks: Jump(blocks[0].label, (Const.of(1),)), "entry block"),
        (lambda blocks: Jump(blocks[2].label, (Const.of(1),)), r"expected \(\), found \(int64\)"),
    ],
)
def test_the_verifier_names_what_is_wrong(ending, problem):
    program = triangle()
    entry, base, step = blocks = program.functions["triangle"].blocks
    broken = replace(
        program.functions["triangle"],
        blocks=(entry, replace(base, terminator=ending(blocks)), step),
    )
    with pytest.raises(MalformedProgramError, match=problem):
        verify(replace(program, functions=program.functions | {"triangle": broken}))
