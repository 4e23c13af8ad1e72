"""Compare many random programs with the loop: `python -m tests.differential.campaign 0 20000`.

The two numbers are a range of seeds. With `--xla` the programs run as XLA computations.
"""

import argparse
import collections
import contextlib
import os
import random
import sys
import traceback
from unittest import mock

import numpy as np

import autobatch
from autobatch.engines.native.target import available_targets, current_target
from autobatch.instructions import verify
from autobatch.lowering import run_passes
from tests.programs import random_program
from tests.reference import assert_matches_loop, define, outcomes

# The masked engine would take minutes over the rare program that makes more.
MOST_CALLS = 2000


def members(count):
    rng = np.random.default_rng(0)
    return (
        rng.integers(0, 3, count),
        *rng.integers(-30, 60, (2, count)),
        rng.normal(0, 9, count).round(2),
    )


def run_and_verify(program, passes):
    verify(program)
    for lowering_pass in passes:
        before, program = program, run_passes(program, [lowering_pass])
        if program != before:
            verify(program)
    return program


@contextlib.contextmanager
def verifying():
    """Every engine verifies the IR after each of its passes."""
    with contextlib.ExitStack() as patches:
        for module in ("native.strategy", "stackless.engine", "masked.engine"):
            patches.enter_context(
                mock.patch(f"autobatch.engines.{module}.run_passes", run_and_verify)
            )
        yield


def trying_narrow_lanes(always=True):
    """The native engine starts on 32-bit integers whatever the program and the batch, or never."""
    return mock.patch.multiple(
        "autobatch.engines.native.widths",
        suits_narrow_lanes=lambda x: (
            always and not x.foreign and current_target().form != "portable"
        ),
        _promises=lambda *_: True,
    )


def calls_made(function, *columns):
    events = collections.Counter()
    sys.setprofile(lambda frame, event, value: events.update([event]))
    try:
        outcomes(function, *columns)
    finally:
        sys.setprofile(None)
    return events["call"]


def compare(choices, **options):
    """Check one random program on each engine. Gives "matched", "refused" or "too long".

    The native engine takes a random processor's form, width of lane and home for its arrays, and
    sometimes the program that it keeps for large batches with many failures.
    """
    source = random_program(choices, doubtful=True)
    function = autobatch.batch(define(source)["f0"], **options)
    if calls_made(function.__wrapped__, *members(37)) > MOST_CALLS:
        return "too long"
    strategy = choices.choice(("lanes", "buffers", "buffers", "handles"))
    large = choices.choice((1, 99, 99, 99))
    with (
        verifying(),
        trying_narrow_lanes(choices.random() < 0.5),
        mock.patch.multiple("autobatch.engines.native.engine", _LARGE=large, _HUGE=1, _SAMPLE=20),
        mock.patch.dict(os.environ, AUTOBATCH_TARGET=choices.choice([*available_targets()])),
        mock.patch("autobatch.engines.native.strategy.array_strategy", lambda _: strategy),
        mock.patch("autobatch.engines.native.launching._FREE_SECONDS", 1e9),
    ):
        try:
            for engine in ("masked",) if options else ("native", "stackless", "masked"):
                assert_matches_loop(function.options(engine=engine), *members(37))
        except autobatch.UnsupportedError as error:
            if "wrote to this, or to another like it" not in error.reason:
                raise
            return "refused"
        except BaseException as error:
            error.add_note(f"on the {engine} engine, with {strategy}:\n{source}")
            raise
    return "matched"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs=2)
    parser.add_argument("--xla", action="store_true")
    os.environ["AUTOBATCH_CACHE"] = ""
    given, counts = parser.parse_args(), collections.Counter()
    options = {"backend": autobatch.TensorFlowBackend(jit_compile=True)} if given.xla else {}
    for seed in range(*given.seeds):
        try:
            counts[compare(random.Random(seed), **options)] += 1
        except Exception:
            counts["faults"] += 1
            print(f"seed {seed}", traceback.format_exc(limit=-3), flush=True)
        if counts.total() % 100 == 0 or seed + 1 == given.seeds[1]:
            print(f"up to seed {seed}: {dict(counts)}", flush=True)
    raise SystemExit(bool(counts["faults"]))


if __name__ == "__main__":
    main()
