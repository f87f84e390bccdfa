"""Shares compiled modules and encoder outputs between tests, most of which reuse the example images."""

import hashlib

from sgtool.runtime.cache import get_cache_directory
from sgtool.runtime.onnx_backend import OnnxBackend
from sgtool.runtime.trees import flatten_arrays, map_arrays

MAX_CACHED_OUTPUTS = 200


def memoize_outputs(module):
    outputs = {}

    def run_module(*inputs):
        arrays = flatten_arrays(inputs).values()
        key = tuple((array.shape, hashlib.sha1(array.tobytes()).digest()) for array in arrays)
        if (output := outputs.get(key)) is None:
            output = module(*inputs)
            if len(outputs) < MAX_CACHED_OUTPUTS:
                outputs[key] = output
        return map_arrays(lambda array: array.copy(), output)

    return run_module


def share_compiled_modules(monkeypatch):
    """Make every backend load each compiled module once. A test with its own cache directory is exempt."""
    load_module, cache_directory, modules = OnnxBackend.load, get_cache_directory(), {}

    def load_shared_module(backend, spec):
        if not spec.exportable or get_cache_directory() != cache_directory:
            return load_module(backend, spec)
        if (key := spec.get_cache_key("cpu")) not in modules:
            module = load_module(backend, spec)
            modules[key] = memoize_outputs(module) if spec.name == "OWL-ViT encoder" else module
        return modules[key]

    monkeypatch.setattr(OnnxBackend, "load", load_shared_module)
