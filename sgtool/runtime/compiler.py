"""Compiles a torch module to ONNX. After changing the output, increment `backends.ONNX_EXPORT_VERSION`."""

import logging
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

from sgtool.runtime.backends import ModuleSpec
from sgtool.runtime.trees import Leaf, flatten_arrays, iter_leaves, map_arrays

OPSET_VERSION = 23

_export_lock = threading.Lock()  # the exporter has global state


class _FlatModule(nn.Module):
    """Adapts a module of NamedTuples to the flat inputs and outputs of an ONNX graph."""

    def __init__(self, module: nn.Module, example_inputs: tuple) -> None:
        super().__init__()
        self.module = module
        self._structure = map_arrays(lambda _: 0, example_inputs)

    def forward(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        remaining = iter(tensors)
        return flatten_arrays(self.module(*map_arrays(lambda _: next(remaining), self._structure)))


def compile_to_onnx(spec: ModuleSpec, example_inputs: tuple) -> bytes:
    """Return the serialized ONNX model of `spec`, traced on NumPy `example_inputs`."""
    module = _FlatModule(spec.build(), example_inputs).eval()
    leaves = list(iter_leaves(example_inputs))
    tensors, dynamic_shapes = map(list, zip(*(_create_example(spec, leaf) for leaf in leaves), strict=True))
    with _export_lock, _silence_exporter():
        with torch.no_grad():
            output_names = list(module(tensors))
        program = torch.onnx.export(
            module,
            (tensors,),
            input_names=[leaf.path for leaf in leaves],
            output_names=output_names,
            dynamic_shapes=(dynamic_shapes,),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
        assert program is not None
        model = program.model_proto
        del program, module  # quantization needs the memory
        return _quantize(model, spec.int8_modules) if spec.int8_modules else model.SerializeToString()


def _create_example(spec: ModuleSpec, leaf: Leaf) -> tuple[Tensor, dict[int, object]]:
    """Return one input tensor and its dynamic axes."""
    type_axes = spec.dynamic_axes.get(leaf.parent_type, ())
    axes, array = spec.dynamic_axes.get(f"{leaf.parent_type}.{leaf.field}", type_axes), leaf.array
    for axis in axes:  # the exporter treats a length of 1 as a constant
        array = array.repeat(2, axis) if array.shape[axis] == 1 else array
    return torch.tensor(array), dict.fromkeys(axes, torch.export.Dim.AUTO)


def _quantize(model: onnx.ModelProto, module_names: tuple[str, ...]) -> bytes:
    """Quantize the linear layers within `module_names` to int8, with dynamic activation scales."""
    del model.graph.value_info[:]
    node_names = [node.name for node in model.graph.node if _is_within(node, module_names)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "int8.onnx")
        # 7-bit weights cannot saturate the 16-bit sums that CPUs without VNNI use, so all CPUs agree.
        quantize_dynamic(
            model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=node_names
        )
        return path.read_bytes()


def _is_within(node: onnx.NodeProto, module_names: tuple[str, ...]) -> bool:
    scopes = {entry.key: entry.value for entry in node.metadata_props}.get("pkg.torch.onnx.name_scopes", "")
    return any(f"'module.{name}{end}" in scopes for name in module_names for end in ("'", "."))


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress the exporter's warnings, which concern the module's author and not its user."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
