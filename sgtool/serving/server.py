"""Starting and stopping the service."""

import logging
import socket

import numpy as np

from sgtool.errors import SgtoolError, import_extra
from sgtool.inference.predictor import Model, load_model
from sgtool.serving.limits import ServerLimits
from sgtool.utils.files import StrPath

log = logging.getLogger("sgtool")

_WARM_UP_IMAGE_SHAPE = (480, 640, 3)


def serve(
    model: Model | StrPath | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_body_mb: float = ServerLimits.max_body_mb,
    max_queue: int = ServerLimits.max_queue,
) -> None:
    """Serve a model over HTTP until SIGTERM or SIGINT, then finish the requests in progress.

    Args:
        model: A loaded model, or a name or directory for `load_model`.
        host: The address to listen on. The service has no authentication.
        port: The TCP port; 0 selects a free one, which is logged.
        max_body_mb: Maximum request size in units of 10⁶ bytes; a larger request gets status 413.
        max_queue: Maximum number of requests in progress; a further request gets status 503.

    Raises:
        SgtoolError: The `serve` extra is not installed, the address is unavailable, or the model cannot run.
    """
    limits = ServerLimits(max_body_mb, max_queue)
    uvicorn, *_ = (import_extra(name, "serve") for name in ("uvicorn", "fastapi", "python_multipart"))
    from sgtool.serving.app import create_app

    # Listening first reports an occupied port at once. Early clients wait in the backlog.
    with _open_listener(host, port) as listener:
        model = model if isinstance(model, Model) else load_model(model)
        model(np.zeros(_WARM_UP_IMAGE_SHAPE, np.uint8))  # downloads, compiles and loads the networks
        config = uvicorn.Config(create_app(model, limits), log_level="warning", ws="none")
        address, port = listener.getsockname()[:2]
        log.info("listening on http://%s:%d", f"[{address}]" if ":" in address else address, port)
        uvicorn.Server(config).run([listener])


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        if not host.strip():  # an unset shell variable must not select every interface
            raise ValueError("the address is empty")
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError, ValueError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SgtoolError(
            f"cannot listen on `host={host}` `port={port}` ({cause}); use a local address and a free port"
        ) from None
    # Connections inherit this. Without it, each response body waits for the client's delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
