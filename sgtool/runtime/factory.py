"""Creates the backend for a device."""

from sgtool.runtime.backends import Backend
from sgtool.runtime.onnx_backend import OnnxBackend


def create_backend(device: str) -> Backend:
    """Return ONNX Runtime for "cpu", and torch for any other result of `resolve_device`."""
    if device == "cpu":
        return OnnxBackend()
    from sgtool.runtime.torch_backend import CudaBackend, TorchBackend

    return CudaBackend(device) if device.startswith("cuda") else TorchBackend(device)
