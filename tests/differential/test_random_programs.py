from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autobatch import TensorType
from autobatch.instructions import interpret, verify
from autobatch.lowering import PACKING_PASSES, add_batch_dimension, common_passes
from autobatch.tracing import Input, trace
from tests.differential.campaign import compare, members
from tests.programs import random_program
from tests.reference import define, outcomes, same

seeded = settings(
    deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
randoms = st.randoms(use_true_random=True)


@settings(seeded, max_examples=80)
@given(choices=randoms)
def test_every_engine_gives_the_outcome_of_the_loop(choices):
    assert compare(choices) in ("matched", "refused", "too long")


@settings(seeded, max_examples=10)
@given(source=randoms.map(random_program))
def test_every_pass_keeps_the_program_valid_and_its_meaning(source):
    function, columns = define(source)["f0"], members(2)
    traced = trace(function, [Input("x", TensorType(x.dtype), True, False) for x in columns], {})
    shared = [read() for read in traced.captures.arrays.values()]
    program, stages = traced.program, [traced.program]
    for lowering_pass in (*common_passes(()), *PACKING_PASSES):
        verify(program := lowering_pass(program))
        verify(add_batch_dimension(program))
    for stage, inputs in zip([*stages, program], (shared, [*shared, 100]), strict=True):
        found = outcomes(lambda *args: interpret(stage, args, inputs), *columns)  # noqa: B023
        for mine, wanted in zip(found, outcomes(function, *columns), strict=True):
            if isinstance(wanted, Exception):
                assert type(mine) is type(wanted)
            else:
                assert all(same(a.item(), b) for a, b in zip(mine, wanted, strict=True))
