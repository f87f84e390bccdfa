"""Composition of compiled modules and ONNX Script functions into one ONNX graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnxscript import OnnxFunction

from sgtool.runtime.backends import ModuleSpec
from sgtool.runtime.onnx_backend import OnnxModule, get_onnx_model
from sgtool.runtime.trees import flatten_arrays, map_arrays


@dataclass(frozen=True)
class Value:
    """A tensor in the graph.

    Attributes:
        name: Its name in the graph.
        compute_example: Returns an example of it. It is called only to compile a module that is not cached.
    """

    name: str
    compute_example: Callable[[], np.ndarray] | None = None


class GraphBuilder:
    """Appends to an ONNX graph. Arguments and results are trees of `Value`s, as in `runtime.trees`."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._ids = graph, count()

    def add_input(self, name: str, type_proto: onnx.TypeProto) -> Value:
        """Declare an input of the graph."""
        self._graph.input.append(onnx.helper.make_value_info(name, type_proto))
        return Value(name)

    def add_output(self, value: Value, declaration: onnx.ValueInfoProto) -> None:
        """Expose `value` as an output of the graph."""
        self._graph.node.append(onnx.helper.make_node("Identity", [value.name], [declaration.name]))
        self._graph.output.append(declaration)

    def add_constants(self, arrays: Any) -> Any:
        """Store a tree of NumPy arrays in the graph."""

        def add_constant(array: np.ndarray) -> Value:
            value = Value(f"constant_{next(self._ids)}", lambda: array)
            self._graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            return value

        return map_arrays(add_constant, arrays)

    def add_function(self, function: OnnxFunction, *arguments: Value) -> list[Value]:
        """Apply an ONNX Script function."""
        model = function.to_model_proto()
        inputs = {
            declared.name: argument for declared, argument in zip(model.graph.input, arguments, strict=True)
        }
        return [Value(name) for name in self._add_model(function.name, model, inputs).values()]

    def add_module(self, spec: ModuleSpec, *arguments: Any) -> Any:
        """Apply the compiled copy of a module, and return its `output_type`. All arguments need examples."""

        def compute_inputs() -> tuple:
            return map_arrays(lambda value: value.compute_example(), arguments)

        compute_outputs = cache(lambda: OnnxModule(spec)(*compute_inputs()))

        def create_output(field: str, name: str) -> Value:
            return Value(name, lambda: getattr(compute_outputs(), field))

        model = onnx.load_from_string(get_onnx_model(spec, compute_inputs))
        names = self._add_model(spec.name, model, flatten_arrays(arguments))
        return spec.output_type(**{field: create_output(field, name) for field, name in names.items()})

    def _add_model(self, name: str, model: onnx.ModelProto, inputs: Mapping[str, Value]) -> dict[str, str]:
        """Append the nodes of `model`, and map the names of its outputs to their names in the graph."""
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        prefix = f"{name}_{next(self._ids)}/"
        _prepare_for_merge(part := model.graph, prefix)
        for declared in part.input:
            source = inputs[declared.name.removeprefix(prefix)]
            self._graph.node.append(onnx.helper.make_node("Identity", [source.name], [declared.name]))
        self._graph.node.extend(part.node)
        self._graph.initializer.extend(part.initializer)
        return {declared.name.removeprefix(prefix): declared.name for declared in part.output}


def _prepare_for_merge(graph: onnx.GraphProto, prefix: str) -> None:
    """Prefix every name, and remove the exporter's stack traces, which contain local paths.

    `onnx.compose.add_prefix_graph` misses the outer initializers that the body of a Loop reads.
    """
    for named in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        named.name = named.name and prefix + named.name
        del named.metadata_props[:]
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]  # an empty name is an omitted argument
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prepare_for_merge(attribute.g, prefix)
