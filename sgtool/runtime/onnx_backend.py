"""The CPU backend. Each module is compiled to ONNX once and cached, so a warm start does not import torch."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from sgtool.runtime.backends import Backend, ModuleSpec
from sgtool.runtime.cache import compute_fingerprint, get_or_create_entry
from sgtool.runtime.devices import count_cpu_cores
from sgtool.runtime.trees import flatten_arrays

_LOG_ERRORS_ONLY = 3

logger = logging.getLogger("sgtool")


class OnnxBackend(Backend):
    """Runs one image per call: dynamic int8 scales span the batch, so images would affect each other.

    A module that is not exportable runs in torch.
    """

    def __init__(self) -> None:
        self._modules: dict[str, Callable[..., Any]] = {}

    def load(self, spec: ModuleSpec) -> Callable[..., Any]:
        key = spec.get_cache_key("cpu")
        if key not in self._modules:
            self._modules[key] = OnnxModule(spec) if spec.exportable else _load_torch_module(spec)
        return self._modules[key]


class OnnxModule:
    """A compiled module, which is loaded on the first call.

    A lone call to a compute-heavy module uses all cores. Concurrent calls use one each, which wastes least.
    """

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._model = b""
        self._sessions: dict[int, Any] = {}  # by thread count
        self._lock = threading.Lock()
        self._active_call_count = 0

    def __call__(self, *inputs: Any) -> Any:
        with self._lock:
            use_all_cores = self._spec.compute_heavy and not self._active_call_count
            session = self._get_session(count_cpu_cores() if use_all_cores else 1, inputs)
            self._active_call_count += 1
        try:
            arrays = flatten_arrays(inputs)
            outputs = session.run(None, {node.name: arrays[node.name] for node in session.get_inputs()})
        finally:
            with self._lock:
                self._active_call_count -= 1
        names = (node.name for node in session.get_outputs())
        return self._spec.output_type(**dict(zip(names, outputs, strict=True)))

    def _get_session(self, thread_count: int, example_inputs: tuple) -> Any:
        import onnxruntime

        if thread_count not in self._sessions:
            self._model = self._model or get_onnx_model(self._spec, lambda: example_inputs)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = thread_count, _LOG_ERRORS_ONLY
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self._sessions[thread_count] = onnxruntime.InferenceSession(
                self._model, options, ["CPUExecutionProvider"]
            )
        return self._sessions[thread_count]


def get_onnx_model(spec: ModuleSpec, create_example_inputs: Callable[[], tuple]) -> bytes:
    """Return the module as a serialized ONNX model, compiling it unless it is cached.

    Its input names are the keys of `flatten_arrays(inputs)`, and its output names the output's fields.

    Args:
        spec: The module.
        create_example_inputs: Returns the module's arguments as NumPy arrays, for a batch of one.
    """
    import onnxruntime

    def compile_module() -> bytes:
        logger.info("compiling the %s for this machine, once", spec.name)
        from sgtool.runtime.compiler import compile_to_onnx

        return compile_to_onnx(spec, create_example_inputs())

    onnxruntime.disable_telemetry_events()  # in case it was imported before sgtool
    key = compute_fingerprint(spec._replace(exportable=True).get_cache_key("cpu"), onnxruntime.__version__)
    return get_or_create_entry(f"networks/{spec.name.lower().replace(' ', '-')}-{key}", compile_module)


def _load_torch_module(spec: ModuleSpec) -> Callable[..., Any]:
    from sgtool.runtime.torch_backend import TorchBackend

    backend = TorchBackend("cpu")
    module = backend.load(spec)

    def run_module(*inputs: Any) -> Any:
        with backend.open_stream():
            return backend.download(module(*backend.upload(inputs)))

    return run_module
