"""The torch backends, which run batches and keep intermediate results on the device."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sgtool.errors import SgtoolError
from sgtool.runtime.backends import Backend, ModuleSpec
from sgtool.runtime.trees import map_arrays, stack_arrays

MAX_BATCH_SIZE = 128  # amortizes the kernel launches; larger batches only add latency
_DEFAULT_MEMORY_BUDGET = 2 * 2**30  # bytes, for a device that does not report its free memory
_CUDA_MEMORY_FRACTION = 0.6  # of the free memory, for the activations of all streams
_CUDA_STREAM_COUNT = 3  # one batch uploads while one computes and one is postprocessed


class InferenceModule(nn.Module):
    """Runs a module without autograd, and in float16 if it is compute-heavy and on a CUDA device."""

    def __init__(self, spec: ModuleSpec) -> None:
        super().__init__()
        self.module = spec.build()
        self.compute_heavy = spec.compute_heavy

    @torch.inference_mode()
    def forward(self, *inputs: Any) -> Any:
        """Return the module's outputs, with floats in float32."""
        if not (self.compute_heavy and next(self.parameters()).is_cuda):
            return self.module(*inputs)
        with torch.autocast("cuda", torch.float16):
            outputs = self.module(*inputs)
        return map_arrays(lambda tensor: tensor.float() if tensor.is_floating_point() else tensor, outputs)


class TorchBackend(Backend):
    """Runs one batch at a time on any torch device."""

    is_batched = True

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self.memory_budget = _DEFAULT_MEMORY_BUDGET  # bytes per batch
        self._modules: dict[str, nn.Module] = {}
        self._lock = threading.Lock()

    def load(self, spec: ModuleSpec) -> Callable[..., Any]:
        key = spec.get_cache_key(str(self.device))
        if key not in self._modules:
            self._modules[key] = InferenceModule(spec).to(self.device).eval()
        return self._modules[key]

    def get_batch_size(self, bytes_per_image: int) -> int:
        return max(1, min(MAX_BATCH_SIZE, self.memory_budget // bytes_per_image))

    def open_stream(self) -> AbstractContextManager[object]:
        return self._lock

    def upload[T](self, arrays: T) -> T:
        return map_arrays(lambda array: torch.tensor(array, device=self.device), arrays)

    def upload_batch[T](self, samples: Sequence[T]) -> T:
        return map_arrays(lambda array: torch.from_numpy(array).to(self.device), stack_arrays(samples))

    def download[T](self, outputs: T) -> T:
        return map_arrays(lambda tensor: tensor.cpu().numpy(), outputs)

    def run_within_memory[T, R](
        self, run_batch: Callable[[Sequence[T]], list[R]], batch: Sequence[T]
    ) -> list[R]:
        try:
            return run_batch(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise SgtoolError(
                    f"`device={str(self.device)!r}` has too little free memory for one image; "
                    "free some, or pass `device='cpu'`"
                ) from None
        # Outside the handler, whose traceback keeps the failed attempt's tensors alive.
        middle = len(batch) // 2
        return self.run_within_memory(run_batch, batch[:middle]) + self.run_within_memory(
            run_batch, batch[middle:]
        )


class CudaBackend(TorchBackend):
    """Overlaps the transfers and kernels of several batches, each on its own thread and CUDA stream."""

    stream_count = _CUDA_STREAM_COUNT

    def __init__(self, device: str) -> None:
        super().__init__(device)
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        self.memory_budget = int(_CUDA_MEMORY_FRACTION * free_bytes / self.stream_count)
        # Last in, first out: a lone caller then reuses one stream, and the memory cached for it.
        self._idle_streams: queue.LifoQueue[torch.cuda.Stream] = queue.LifoQueue()
        for _ in range(self.stream_count):
            self._idle_streams.put(torch.cuda.Stream(self.device))

    @contextmanager
    def open_stream(self) -> Iterator[None]:
        stream = self._idle_streams.get()
        try:
            # The current device is per thread, and would otherwise be cuda:0 in every worker.
            with torch.cuda.device(self.device), torch.cuda.stream(stream):
                yield
        finally:
            self._idle_streams.put(stream)

    def upload_batch[T](self, samples: Sequence[T]) -> T:
        return map_arrays(self._upload_rows, *samples)

    def _upload_rows(self, *rows: np.ndarray) -> Tensor:
        # Torch's allocator does not reuse a pinned buffer before the asynchronous copy from it has finished.
        dtype = torch.from_numpy(np.empty(0, rows[0].dtype)).dtype
        pinned = torch.empty((len(rows), *rows[0].shape), dtype=dtype, pin_memory=True)
        np.stack(rows, out=pinned.numpy())
        return pinned.to(self.device, non_blocking=True)
