"""Between a list of examples and one batch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import optree

from autobatch.backends import NUMPY, backend_of_tensor, combined
from autobatch.frontend.structures import NAMESPACE, Fields, closed, opened


def _is_row(value: Any) -> bool:
    return type(value) is list and all(
        isinstance(x, int | float | complex | np.number) for x in value
    )


def _open(tree: Any) -> Any:
    def deeply(leaf: Any) -> Any:
        inner = opened(leaf)
        return _open(inner) if isinstance(inner, Fields) and inner.kind is not complex else leaf

    return optree.tree_map(deeply, tree, is_leaf=_is_row, namespace=NAMESPACE)


def batchify(examples: Iterable[Any]) -> Any:
    """One batch from examples that all have one structure: each leaf gets a leading axis."""
    if not (trees := [_open(example) for example in examples]):
        raise ValueError("there are no examples, so their structure is not known")

    def stack(*leaves: Any) -> Any:
        if (backend := combined(*map(backend_of_tensor, leaves))) == NUMPY:
            return NUMPY.convert(np.stack(leaves))
        backend = backend.beside([x for x in leaves if backend_of_tensor(x)])
        return backend.concatenate([backend.convert(x)[None] for x in leaves])

    return closed(optree.tree_map(stack, *trees, is_leaf=_is_row, namespace=NAMESPACE))


def unbatchify(batch: Any) -> list[Any]:
    """The examples in a batch, with scalars as Python numbers."""
    leaves, tree = optree.tree_flatten(_open(batch), _is_row, namespace=NAMESPACE)
    if len(sizes := {len(x) for x in leaves}) != 1:
        raise ValueError(f"the leaves of a batch must have one length, not {sorted(sizes)}")
    columns = [x.tolist() if isinstance(x, np.ndarray) and x.ndim == 1 else x for x in leaves]
    return [closed(tree.unflatten(row)) for row in zip(*columns, strict=True)]
