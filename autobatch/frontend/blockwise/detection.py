"""Find the Dask arrays among a call's arguments, without importing Dask or computing them."""

import dataclasses
import sys
from typing import Any

import numpy as np
import optree

from autobatch.frontend.arguments import _is_leaf
from autobatch.frontend.structures import NAMESPACE, opened

# What nearly every argument is, and takes no more looking at.
_EAGER = frozenset((np.ndarray, bool, int, float))
TREE: dict[str, Any] = {"is_leaf": _is_leaf, "none_is_leaf": True, "namespace": NAMESPACE}


def has_dask_array(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if "dask" not in sys.modules:
        return False
    values = (*args, *kwargs.values()) if kwargs else args
    if _EAGER.issuperset(map(type, values)):
        return False
    return any(map(is_dask_array, optree.tree_leaves(with_fields(values), **TREE)))


def is_dask_array(leaf: Any) -> bool:
    """So is a Dask series, and a labelled array that holds a Dask array."""
    kind = type(leaf)
    if not (hasattr(kind, "__dask_graph__") and hasattr(kind, "__array__")):
        return False
    return bool(sys.modules["dask"].is_dask_collection(leaf))


def with_fields(tree: Any) -> Any:
    """`tree` with its dataclasses opened. Opening a complex array too would compute it."""

    def deeply(leaf: Any) -> Any:
        inner = opened(leaf) if dataclasses.is_dataclass(leaf) else leaf
        return leaf if inner is leaf else with_fields(inner)

    return optree.tree_map(deeply, tree, **TREE)
