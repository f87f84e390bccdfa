"""The interface through which modules run on a device. Importing this module does not import torch."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from sgtool.runtime.cache import compute_fingerprint
from sgtool.runtime.trees import stack_arrays

if TYPE_CHECKING:
    from torch import nn

ONNX_EXPORT_VERSION = 1  # increment when `compiler.py` changes its output


class ModuleSpec(NamedTuple):
    """Describes a torch module whose `forward` maps NamedTuples of tensors (nested, or None) to one.

    Attributes:
        name: For log messages and cache file names.
        fingerprint: Identifies the weights, the structure of the inputs and the version of the code.
        build: Returns the module with its weights. It is not called if a compiled copy is cached.
        output_type: The NamedTuple that the module returns.
        dynamic_axes: The input axes whose length may vary, by "TypeName.field" or else by "TypeName".
        exportable: Whether a CPU runs the module through ONNX Runtime.
        compute_heavy: Whether it benefits from all cores on a CPU, and from float16 on a GPU.
        int8_modules: The submodules whose linear layers are quantized in the compiled copy.
    """

    name: str
    fingerprint: str
    build: Callable[[], "nn.Module"]
    output_type: type
    dynamic_axes: Mapping[str, tuple[int, ...]] = {}
    exportable: bool = True
    compute_heavy: bool = False
    int8_modules: tuple[str, ...] = ()

    def get_cache_key(self, device: str) -> str:
        """Return a key that differs whenever the module's output on `device` would."""
        is_compiled = device == "cpu" and self.exportable
        runtime = ("onnx", ONNX_EXPORT_VERSION) if is_compiled else device.partition(":")[0]
        return compute_fingerprint(self.name, self.fingerprint, runtime)


class Backend:
    """Runs modules on one device. It is thread-safe. The defaults suit computing on NumPy arrays.

    Attributes:
        is_batched: Whether images should be batched, as opposed to run one per thread.
        stream_count: How many batches can be in flight at once.
    """

    is_batched = False
    stream_count = 1

    @cached_property
    def executor(self) -> ThreadPoolExecutor:
        """One thread per stream. The threads outlive a call, since cuDNN caches its plans per thread."""
        return ThreadPoolExecutor(self.stream_count)

    def load(self, spec: ModuleSpec) -> Any:
        """Return the module as a callable of uploaded inputs, which in a batched backend is an nn.Module.

        Specs with equal fingerprints share one.
        """
        raise NotImplementedError

    def get_batch_size(self, bytes_per_image: int) -> int:
        """Return how many images of this peak memory fit into one batch."""
        return 1

    def open_stream(self) -> AbstractContextManager[object]:
        """Return the context in which one batch is uploaded, run and downloaded."""
        return nullcontext()

    def upload[T](self, arrays: T) -> T:
        """Copy a tree of arrays to the device. The result may be used in any stream."""
        return arrays

    def upload_batch[T](self, samples: Sequence[T]) -> T:
        """Stack trees of arrays and copy them to the device, for use in the current stream."""
        return stack_arrays(samples)

    def download[T](self, outputs: T) -> T:
        """Copy a tree of a module's outputs to NumPy arrays."""
        return outputs

    def run_within_memory[T, R](
        self, run_batch: Callable[[Sequence[T]], list[R]], batch: Sequence[T]
    ) -> list[R]:
        """Return `run_batch(batch)`, splitting the batch if the device runs out of memory."""
        return run_batch(batch)
