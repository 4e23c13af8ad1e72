"""Find the type of what foreign code returns."""

from typing import Any

import numpy as np

from autobatch.backends import NUMPY, backend_of_tensor
from autobatch.frontend.foreign import ForeignCall, PerExampleCall, as_member
from autobatch.frontend.structures import leaves, paired, to_structure
from autobatch.instructions import TensorType, UnsupportedError, is_supported
from autobatch.type_inference import NumberType, Static, Structure, Type

# Each element of a sample is one of these, which are tried until the function accepts one.
_FILLS = (1, 0.5, 2, 0)
_DECLARE = "Declare one member's result, as in primitive(fn, returns=TensorType(np.float64, (3,)))."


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
                if isinstance(call, PerExampleCall):
                    return _type(call, call.apply(*_sample(call, fill, None)))
                if call.backend.mode() != "eager":
                    return _unbatched(_type_in_graph(call, batch=(None,)), None)
                # Two sizes tell a batch axis from a constant that happens to be as long.
                results = [call.apply(*_sample(call, fill, n)) for n in (2, 3)]
                small, large = (_type(call, result) for result in results)
                _refuse_pooling(call, paired(small, results[0]), paired(small, results[1]))
                return _unbatched(small, large)
        except UnsupportedError:
            raise
        except Exception as error:
            errors.append(error)
    problem = f"{call.name} raised {errors[0]!r} on a sample, so its result's type is not known"
    raise UnsupportedError(problem, _DECLARE) from errors[0]


def examined_type(call: ForeignCall) -> Type:
    """The type of a framework's function for one example. Also sets `call.shareable`."""
    try:
        known = _type_in_graph(call, batch=())
    except UnsupportedError:
        raise
    except Exception as error:
        problem = f"{call.name} does not take these arguments: {error}"
        raise UnsupportedError(
            problem, "It sees one member's values, with no batch axis."
        ) from error
    if any(isinstance(x, NumberType) and x.tensor.is_batched for x in leaves(known)):
        remedy = "Pad it to a fixed size, or use autobatch.per_example."
        raise UnsupportedError(f"the size of what {call.name} returns depends on the data", remedy)
    return known


def _refuse_pooling(call: ForeignCall, small: list[Any], large: list[Any]) -> None:
    for a, b in zip(map(np.asarray, small), map(np.asarray, large), strict=True):
        if a.shape == b.shape and not np.array_equal(a, b, equal_nan=True):
            raise UnsupportedError(
                f"{call.name} gives one value for the whole batch, and it is not a constant",
                "A primitive sees the batch axis, and must give each member its own row.",
            )


def _sample(call: ForeignCall, fill: float, rows: int | None) -> list[Any]:
    batch = () if rows is None else (rows,)
    args = [np.full((*batch, *x.sizes), fill, x.dtype) for x in call.params]
    shared = [np.full(x.type.sizes, fill, x.type.dtype) for x in call.slots]
    if rows is None:
        return [*(as_member(x[()]) for x in args), *shared]
    return [call.backend.convert(x) for x in (*args, *shared)]


def _type_in_graph(call: ForeignCall, batch: tuple[None, ...]) -> Type:
    found: list[Type] = []

    def traced(*inputs: Any) -> list[Any]:
        found.append(_type(call, call.apply(*inputs)))
        return []

    types = [TensorType(x.dtype, batch + x.shape) for x in call.params]
    pure = call.backend.is_pure(traced, [*types, *(x.type for x in call.slots)])
    call.shareable = pure and not batch
    return found[-1]


def _type(call: ForeignCall, result: Any) -> Type:
    def leaf(value: Any) -> Type:
        if backend := backend_of_tensor(value):
            call.backend = call.backend if call.backend.has_gradients else backend
            tensor = backend.type_of(value)
        elif isinstance(value, bool | int | float | np.generic | np.ndarray):
            tensor = NUMPY.type_of(np.asarray(value))
        elif value is None or hasattr(value, "control_inputs"):
            # The second is an operation with no output, such as an assertion.
            return Static(None)
        else:
            remedy = "Return numbers and arrays, or tuples, lists and dicts of them."
            raise UnsupportedError(f"{call.name} returns a {type(value).__name__}", remedy)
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
