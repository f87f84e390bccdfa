"""Runs modules through torch or ONNX Runtime, and manages devices, the cache and hub downloads."""

import os

# ONNX Runtime reads this once, on import. Without it, it writes a device id and reports its use.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
