"""The service's limits. The CLI imports this module for its defaults, so it imports no heavy library."""

from dataclasses import dataclass

from sgtool.errors import SgtoolError

MAX_TOP = 1000  # a larger `top` raises the number of pairs that the model classifies


@dataclass(frozen=True)
class ServerLimits:
    """Bounds on the memory and time that clients can occupy.

    Attributes:
        max_body_mb: Maximum size of a request body, in units of 10⁶ bytes.
        max_queue: Maximum number of requests that are uploading, waiting or running.
        upload_timeout: Maximum time to receive a request body, in seconds.

    Raises:
        SgtoolError: If a value is not positive.
    """

    max_body_mb: float = 32
    max_queue: int = 64
    upload_timeout: float = 60

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise SgtoolError(f"`{name}={value}` is out of range; use a positive number")
