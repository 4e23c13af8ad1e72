"""TensorFlow's functions and Keras layers in single-example code."""

from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from autobatch.backends.dialect import Dialect, Traits
from autobatch.backends.interface import Backend, Flat, Tensor
from autobatch.backends.tables import elementwise_names
from autobatch.instructions import TensorType, UnsupportedError
from autobatch.type_inference import Static

_FUNCTIONS = elementwise_names(tf.math) | {id(tf.math.lbeta): "lbeta"}
_INDEXING = ("Gather", "ResourceGather", "TensorScatter", "ScatterNd")
# Whether these raise depends on their operands' values. XLA lets them give garbage.
_MAY_RAISE = (
    *_INDEXING,
    *("MatrixInverse", "MatrixSolve", "Cholesky", "FloorDiv", "FloorMod"),
    *("Assert", "CheckNumerics"),
)
_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VarHandleOp")


def specs(types: Sequence[TensorType]) -> list[Any]:
    return [tf.TensorSpec(x.shape, x.dtype) for x in types]


class TensorFlowDialect(Dialect):
    rebinds = True

    def operation(self, callee: Any) -> str | None:
        return _FUNCTIONS.get(id(callee))

    def settings(self, callee: Any) -> Hashable:
        """The attributes of a layer, and of the layers in it, that a graph would make constant."""
        owner = getattr(callee, "__self__", callee)
        found = [x for name, x in getattr(owner, "__dict__", {}).items() if name[0] != "_"]
        inner = [*getattr(owner, "layers", ()), *(x for x in found if hasattr(x, "built"))]
        return *map(Static, found), *(self.settings(x) for x in inner if x is not owner)

    def examine(
        self, backend: Backend, callee: Any, function: Flat, types: Sequence[TensorType]
    ) -> Traits:
        staged = tf.function(function, autograph=False)
        graph = staged.get_concrete_function(*specs(types)).graph
        effects = {op.type for op in graph.get_operations() if op.op_def.is_stateful} - {*_READS}
        every = graph.as_graph_def()
        nodes = [
            *every.node,
            *(node for inner in every.library.function for node in inner.node_def),
        ]
        if callee is not None:
            _refuse_unmappable(effects, nodes)
        return Traits(
            is_pure=not effects and not any(node.op.startswith(_MAY_RAISE) for node in nodes),
            has_index=any(map(_has_computed_index, graph.get_operations())),
        )

    def vectorize(self, function: Flat, types: Sequence[TensorType]) -> Flat:
        def mapped(count: Tensor, *args: Tensor) -> list[Tensor]:
            def one(parts: list[Tensor]) -> list[Tensor]:
                rows = iter(parts[1:])
                return function(
                    *(next(rows) if t.is_batched else x for x, t in zip(args, types, strict=True))
                )

            rows = [x for x, t in zip(args, types, strict=True) if t.is_batched]
            return list(tf.vectorized_map(one, [tf.range(count), *rows], warn=False))

        signature = [tf.TensorSpec((), tf.int64), *specs(types)]
        staged = tf.function(mapped, input_signature=signature, autograph=False)
        return lambda count, *args: list(staged(tf.convert_to_tensor(count, tf.int64), *args))


def _has_computed_index(op: Any) -> bool:
    if not op.type.startswith(_INDEXING):
        return False
    return tf.get_static_value(op.inputs[op.type != "ScatterNd"]) is None


def _refuse_unmappable(effects: set[str], nodes: Sequence[Any]) -> None:
    if any(name.startswith(("Assign", "ResourceScatter")) for name in effects):
        raise UnsupportedError(
            "this call writes to a variable, which all members share",
            "Call it outside the batch, or with training=False, or in a primitive.",
        )
    if any("_gradient_op_type" in node.attr and node.op == "IdentityN" for node in nodes):
        raise UnsupportedError(
            "this call has a custom gradient, which tf.vectorized_map would drop",
            "Mark it with autobatch.primitive, which gives it the whole batch.",
        )
