"""Runs an encoder alone over many images, as training does to fill its feature cache."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sgtool.errors import SgtoolError
from sgtool.inference.batching import map_batched
from sgtool.io.images import ImageSource, read_image
from sgtool.models.detectors import EncoderSpec
from sgtool.runtime.factory import create_backend
from sgtool.runtime.trees import get_shapes, index_arrays


class FeatureExtractor:
    """Encodes images as inference does: on all cores of a CPU, or in overlapping batches on a GPU.

    Args:
        encoder: The encoder and its preprocessing.
        device: A result of `resolve_device`.
    """

    def __init__(self, encoder: EncoderSpec, device: str) -> None:
        self._encoder = encoder
        self._backend = create_backend(device)
        self._module = self._backend.load(encoder.module)

    def extract(self, sources: Iterable[ImageSource]) -> Iterator[Any]:
        """Yield each image's output, usually `ImageFeatures`, as NumPy arrays without a batch axis.

        Raises:
            SgtoolError: An image cannot be read.
        """
        for result in map_batched(self._preprocess, get_shapes, self._run_batch, sources, self._backend):
            if isinstance(result, SgtoolError):
                raise result
            yield result

    def _preprocess(self, source: ImageSource) -> Any:
        return self._encoder.preprocess(read_image(source, self._encoder.image_size).pixels)

    def _run_batch(self, samples: Sequence[Any]) -> list[Any]:
        with self._backend.open_stream():
            outputs = self._backend.download(self._module(self._backend.upload_batch(samples)))
        return [index_arrays(outputs, index) for index in range(len(samples))]
