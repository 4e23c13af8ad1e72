"""Find the type of what foreign code returns."""

from typing import Any

import numpy as np

from autobatch.backends import NUMPY, Backend, as_numpy, backend_of_tensor
from autobatch.backends.dialect import Traits
from autobatch.backends.interface import UnusableTensor
from autobatch.frontend.foreign import ForeignCall, PrimitiveCall, as_member
from autobatch.frontend.structures import leaves, paired, to_structure
from autobatch.instructions import TensorType, UnsupportedError, is_supported
from autobatch.type_inference import NumberType, Static, Structure, Type

# Each element of a sample is one of these, which are tried until the function accepts one.
_FILLS = (1, 0.5, 2, 0)
_DECLARE = "Declare one member's result, as in primitive(fn, returns=TensorType(np.float64, (3,)))."


class ObjectReturned(UnsupportedError):
    """A result that is not data, but that could be made again wherever it is used."""


def tensors_type(subject: str, backend: Backend, value: Any) -> TensorType:
    try:
        return backend.type_of(value)
    except UnusableTensor as error:
        raise UnsupportedError(f"{subject} {error}") from None


def declared_type(declaration: Any) -> Type:
    def leaf(value: Any) -> Type:
        if not isinstance(value, TensorType | None):
            raise TypeError(f"a declared result is made of TensorTypes, not {value!r}")
        return NumberType(value, python=False) if value else Static(None)

    known: Type = to_structure(declaration, leaf)
    return known


def sampled_type(call: ForeignCall) -> Type:
    """Try the function on made-up rows. A framework's tensors in the result set `call.backend`."""
    errors = []
    for fill in _FILLS:
        try:
            with np.errstate(all="ignore"):
                if isinstance(call, PrimitiveCall):
                    return _primitives_type(call, fill)
                return type_of_result(call, call.apply(*_sample(call, fill, None)))
        except UnsupportedError:
            raise
        except Exception as error:
            errors.append(error)
    problem = f"{call.name} raised {errors[0]!r} on a sample, so its result's type is not known"
    raise UnsupportedError(problem, _DECLARE) from errors[0]


def _pooling(call: ForeignCall) -> UnsupportedError:
    return UnsupportedError(
        f"{call.name} gives one value for the whole batch, and it is not a constant",
        "A primitive sees the batch axis, and must give each member its own row.",
    )


def _primitives_type(call: PrimitiveCall, fill: float) -> Type:
    """Two sizes tell a batch axis from a constant that happens to be as long."""
    if call.backend.mode() != "eager" and not call.host_only:
        (small, _), (large, traits) = (tried_type(call, None, (n,)) for n in (2, 3))
        pairs = zip(_numbers(small), _numbers(large), strict=True)
        if any(a == b and at in traits.varying for at, (a, b) in enumerate(pairs)):
            raise _pooling(call)
        return _unbatched(small, large)
    results = [call.apply(*_sample(call, fill, n)) for n in (2, 3)]
    small, large = (type_of_result(call, result) for result in results)
    for a, b in zip(*(map(as_numpy, paired(small, x)) for x in results), strict=True):
        if a.shape == b.shape and not np.array_equal(a, b, equal_nan=True):
            raise _pooling(call)
    return _unbatched(small, large)


def _numbers(known: Type) -> list[Type]:
    return [x for x in leaves(known) if isinstance(x, NumberType)]


def _sample(call: ForeignCall, fill: float, rows: int | None) -> list[Any]:
    batch = () if rows is None else (rows,)
    args = [np.full((*batch, *x.sizes), fill, x.dtype) for x in call.params]
    shared = [np.full(x.sizes, fill, x.dtype) for x in call.slot_types]
    if rows is None:
        return [*(as_member(x[()]) for x in args), *shared]
    return [x if call.host_only else call.backend.convert(x) for x in (*args, *shared)]


def tried_type(call: ForeignCall, callee: Any, batch: tuple[int, ...]) -> tuple[Type, Traits]:
    """The result's type and the call's traits, as the framework finds them on its stand-ins."""
    backend, found = call.backend, []

    def tried(*inputs: Any) -> list[Any]:
        found.append(type_of_result(call, result := call.apply(*inputs)))
        return [backend.convert(x) for x in paired(found[-1], result)]

    types = [*(TensorType(x.dtype, batch + x.shape) for x in call.params), *call.slot_types]
    traits = backend.dialect.examine(backend, callee, tried, types)
    # Where the framework gave up, there is no result to go by.
    return found[-1] if found else Static(None), traits


def type_of_result(call: ForeignCall, result: Any) -> Type:
    def leaf(value: Any) -> Type:
        if backend := backend_of_tensor(value):
            if call.backend == NUMPY:
                call.backend = backend.beside([value])
            tensor = tensors_type(f"what {call.name} returns", backend, value)
        elif isinstance(value, bool | int | float | np.generic | np.ndarray):
            tensor = NUMPY.type_of(np.asarray(value))
        elif value is None or hasattr(value, "control_inputs"):
            # The second is an operation with no output, such as an assertion.
            return Static(None)
        elif call.backend.dialect.is_constant(value):
            return Static(value)
        else:
            remedy = "Return numbers and arrays, or tuples, lists and dicts of them."
            kind = (
                ObjectReturned
                if value is result and call.backend.dialect.can_remake(value)
                else UnsupportedError
            )
            raise kind(f"{call.name} returns a {type(value).__name__}", remedy)
        if not is_supported(tensor.dtype):
            raise UnsupportedError(
                f"{call.name} returns {tensor.dtype}", "Convert it to float32 or float64."
            )
        return NumberType(tensor, python=type(value) in (bool, int, float))

    known: Type = to_structure(result, leaf)
    return known


def _unbatched(known: Type, larger: Type | None) -> Type:
    """`known` without the batch axis, which is the one that is unknown or differs in `larger`."""
    if isinstance(known, Structure):
        others = larger.items if isinstance(larger, Structure) else [None] * len(known.items)
        return Structure(known.kind, tuple(map(_unbatched, known.items, others)))
    if not isinstance(known, NumberType):
        return known
    shape = known.tensor.shape
    other = larger.tensor.shape if isinstance(larger, NumberType) else shape
    if (
        shape[1:] != other[1:]
        or None in shape[1:]
        or (shape != other and (shape[0], other[0]) != (2, 3))
    ):
        raise UnsupportedError(
            "a primitive's result must have the batch axis first, and only there", _DECLARE
        )
    # One row broadcasts, as it does in an argument.
    batched = shape != other or None in shape or shape[:1] == (1,)
    return NumberType(TensorType(known.tensor.dtype, shape[batched:]), known.python)
