"""One batched call, from bound arguments to a result or an exception."""

import functools
import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autobatch.backends import NUMPY, Backend, Tensor
from autobatch.engines import MaskedEngine, Outcome
from autobatch.engines.hosted import is_worth_hosting, run_hosted
from autobatch.frontend.arguments import Arguments
from autobatch.frontend.compilation import Compiled
from autobatch.frontend.failures import StandIns, Status, replay, stand_in
from autobatch.frontend.foreign import LOG, Log
from autobatch.frontend.options import Options
from autobatch.frontend.progress import Progress
from autobatch.frontend.structures import from_structure
from autobatch.instructions import Failure, UnsupportedError
from autobatch.primops import core

_OF_OPERATORS = (IndexError, OverflowError, ZeroDivisionError)


class BatchedCall:
    """`function` is the Python to run again for a failed member's own exception, if any."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any] | None,
        compiled: Compiled,
        arguments: Arguments,
        options: Options,
    ) -> None:
        self._name, self._function, self._compiled, self._arguments = (
            name,
            function,
            compiled,
            arguments,
        )
        self._backend = backend = compiled.backend
        self._shape = arguments.shape or ()
        self._eager, self._keep_going = backend.mode() == "eager", options.errors == "status"
        self._depth, self._progress = options.depth(self._eager), options.progress
        inputs = [*arguments.batched, *arguments.shared]
        inputs += [read() for read in compiled.traced.captures.arrays.values()]
        # A variable is read here, once.
        inputs = [x if isinstance(x, np.ndarray) else backend.convert(x) for x in inputs]
        self._tensors = (
            [] if backend is NUMPY else [x for x in inputs if not isinstance(x, np.ndarray)]
        )
        self._kind = compiled.choose(options, backend, self._tensors)
        self._log = Log()
        self._checked = options.engine == "auto"
        self._engine = compiled.engine(self._kind, backend)
        if self._kind == "native":
            inputs = [
                NUMPY.convert(x if isinstance(x, np.ndarray) else backend.to_numpy(x))
                for x in inputs
            ]
        else:
            inputs = [backend.convert(x) for x in inputs]
        count = len(arguments.batched)
        self._batched, self._shared = inputs[:count], inputs[count:]

    def result(self) -> Any:
        with self._backend.computing():
            return self._result()

    def _result(self) -> Any:
        backend, size = self._backend, math.prod(self._shape)
        if not self._eager and not (type(size) is int and size == 0):
            return self._in_graph(size)
        log = self._new_log()
        with Progress(self._name, size, self._progress) as progress:
            outcome, self._log = self._run(size, self._batched, log, progress), log
        if outcome.first:
            raise self.first_error(outcome)
        results = (
            outcome.results if backend is NUMPY else [backend.adopt(x) for x in outcome.results]
        )
        if (
            backend.has_gradients
            and self._kind != "stackless"
            and not (self._checked and self._kind == "native")
        ):
            sources = [*self._tensors, *(log.watched or ())]
            results = backend.without_gradient(
                results, sources, f"the {self._kind} engine", self._kind == "masked"
            )
        if (codes := outcome.codes) is None:
            return self._structured(results)
        return self._with_status(results, backend.adopt(codes), outcome.failures, codes.any())

    def first_error(self, outcome: Outcome) -> BaseException:
        assert outcome.first is not None
        return self._error(outcome.first[0], outcome.failures[outcome.first[1] - 1])

    def _new_log(self) -> Log:
        return Log(watched=[] if self._kind == "native" and self._backend.has_gradients else None)

    def _run(
        self, size: int, batched: Sequence[Tensor], log: Log, progress: Progress | None = None
    ) -> Outcome:
        if not size:
            empty = [
                np.empty((0, *x.sizes), x.dtype)
                for x in self._compiled.traced.program.main.result_types
            ]
            return Outcome(empty, (), np.empty(0, np.int32) if self._keep_going else None)
        token = LOG.set(log)
        try:
            return self._engine.run(
                size, batched, self._shared, self._depth, self._keep_going, progress
            )
        finally:
            LOG.reset(token)

    def _in_graph(self, size: Tensor) -> Any:
        backend, engine = self._backend, self._engine
        assert isinstance(engine, MaskedEngine)
        possible = [x for x in engine.failures if not x.foreign]
        can_raise = backend.mode() != "compiled" or backend.raises_when_compiled
        if possible and not (can_raise or self._keep_going):
            raise UnsupportedError(
                f"{self._name} can fail with {possible[0].error.__name__}, and nothing can raise "
                f"inside an XLA compilation",
                'Use errors="status", and look at status.ok.',
                possible[0].location,
            )
        run: Callable[..., Outcome] = engine.run
        if self._checked and is_worth_hosting(engine, backend, size):
            native = functools.partial(self._compiled.engine, "native", backend)
            run = functools.partial(run_hosted, engine, native, backend)
        results, failures, codes, _ = run(
            size, self._batched, self._shared, self._depth, self._keep_going
        )
        results = backend.without_gradient(
            results, self._tensors, "the masked engine, the one for graphs,", tangents=True
        )
        if self._keep_going:
            return self._with_status(results, codes, failures, may_have_failed=True)
        if possible:
            reasons = [f"{x.error.__name__}: {x.message}\n  {x.location}" for x in failures]
            results = backend.fail_where(codes, reasons, results)
        return self._structured(results)

    def _structured(self, results: list[Tensor]) -> Any:
        if len(self._shape) != 1:
            results = [self._backend.reshape(x, (*self._shape, *x.shape[1:])) for x in results]
        return from_structure(self._compiled.traced.result, iter(results))

    def _with_status(
        self,
        results: list[Tensor],
        codes: Tensor,
        failures: Sequence[Failure],
        may_have_failed: bool,
    ) -> Any:
        backend = self._backend
        ok = backend.apply(core.equal, [codes, backend.convert(np.int32(0))], ())
        if may_have_failed:
            results = [_blanked(backend, ok, x) for x in results]

        def explain(at: int, code: int) -> BaseException:
            with backend.computing():
                return self._error(at, failures[code - 1])

        backend.register(Status)
        status = Status(
            backend.reshape(ok, self._shape),
            backend.reshape(codes, self._shape),
            explain if self._eager else StandIns(tuple(failures)),
        )
        return self._structured(results), status

    def _error(self, at: int, failure: Failure) -> BaseException:
        """The member's own exception, with a note of its index and its arguments."""
        args, kwargs, _ = self._arguments.member(at)
        if failure.foreign:
            self._run(1, [x[at : at + 1] for x in self._batched], log := self._new_log())
            error = log.error or self._log.error
        else:
            error = self._replayed(at, failure)
        error = stand_in(failure) if error is None else error
        position = [int(i) for i in np.unravel_index(at, self._shape)]
        index = position[0] if len(position) == 1 else tuple(position)
        shown = [
            *map(reprlib.repr, args),
            *(f"{key}={reprlib.repr(x)}" for key, x in kwargs.items()),
        ]
        error.add_note(f"raised for member {index} of the batch: {self._name}({', '.join(shown)})")
        return error

    def _replayed(self, at: int, failure: Failure) -> BaseException | None:
        """Tensors may run past a failure that NumPy's arrays and Python's numbers stop at."""
        backend, function = self._backend, self._function
        clamps = backend.dialect.clamps and bool(self._compiled.captured_tensors())
        if function is None or failure.limit or (clamps and failure.error is IndexError):
            return None
        with backend.users_settings():
            error = replay(function, *self._arguments.member(at), failure, backend is NUMPY)
            if error is None and backend is not NUMPY and failure.error not in _OF_OPERATORS:
                error = replay(function, *self._arguments.member(at, tensors=True), failure, False)
        return error


def _blanked(backend: Backend, ok: Tensor, result: Tensor) -> Tensor:
    """`result` with NaN or zero for each failed member."""
    tensor = backend.type_of(result)
    blank = backend.convert(np.array(math.nan if tensor.dtype.kind == "f" else 0, tensor.dtype))
    rows = backend.apply(core.reshape, [ok], ((None, *(1,) * (len(tensor.shape) - 1)),))
    return backend.apply(core.select, [rows, result, blank], ())
