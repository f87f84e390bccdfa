"""URL validation, and the removal of credentials from URLs."""

import re
from urllib.parse import SplitResult, urlsplit

from sgtool.errors import SgtoolError

NETWORK_TIMEOUT = 10  # seconds for connecting, and for each read
REDACTED = "***"

_URL_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
DEFAULT_PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322}
# A query can hold a token under any name, so only these parameters keep their values.
_PUBLIC_PARAMETERS = frozenset(
    {"action", "camera", "channel", "file", "format", "h", "height", "id", "name", "resolution", "size"}
    | {"stream", "subtype", "w", "width"}
)
# Some cameras take credentials in the path, as in /user=admin_password=secret_channel=1.
_PATH_CREDENTIAL_PATTERN = re.compile(r"(?i)((?:user|pass|pwd|token|auth|key|secret|sig|session)[a-z]*=).*")
# "name:123/abc@host" has a password with a slash, but "example.org:8000/a@2x.png" has a port.
_HOST_AND_PORT_PATTERN = re.compile(r"([^:]*|(localhost|[^:]*\.[^:]*):\d*|\[.*\](:\d*)?)")
_AUTHORITY_END_PATTERN = re.compile(r"[/?#]")


def is_url(source: str) -> bool:
    """Return whether `source` starts with a URL scheme and "://"."""
    return _URL_PATTERN.match(source) is not None


def redact_url(url: str) -> str:
    """Return `url` without user name, password and fragment. Possible tokens become REDACTED."""
    scheme, _, remainder = url.partition("://")
    if _has_unescaped_password(url):
        remainder = remainder.rpartition("@")[2]
    authority = _AUTHORITY_END_PATTERN.split(remainder, maxsplit=1)[0]
    path, _, query = remainder[len(authority) :].partition("#")[0].partition("?")
    path = _PATH_CREDENTIAL_PATTERN.sub(rf"\1{REDACTED}", path)
    if query:
        path += "?" + "&".join(map(_redact_parameter, re.split("[&;]", query)))
    return f"{scheme}://{authority.rpartition('@')[2]}{path}"


def _redact_parameter(parameter: str) -> str:
    key, separator, value = parameter.partition("=")
    if key.lower() in _PUBLIC_PARAMETERS and re.fullmatch(r"[\w.,-]*", value):
        return parameter
    return f"{key}={REDACTED}" if separator and value.strip("=") else REDACTED


def _has_unescaped_password(url: str) -> bool:
    """Return whether a "/", "?" or "#" in the password may end the authority before the real host."""
    remainder = url.partition("://")[2]
    authority = _AUTHORITY_END_PATTERN.split(remainder, maxsplit=1)[0]
    if "@" not in remainder[len(authority) :]:
        return False
    return (
        url.lower().startswith("rtsp") or "@" in authority or not _HOST_AND_PORT_PATTERN.fullmatch(authority)
    )


def parse_url(url: str) -> SplitResult:
    """Split an HTTP or RTSP URL.

    Raises:
        SgtoolError: The URL is malformed or has another scheme.
    """
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and parts.port != 0 and not _has_unescaped_password(url)
    except ValueError:
        is_valid = False
    if url.partition("://")[0].lower() not in DEFAULT_PORTS:
        raise SgtoolError(
            f"{redact_url(url)}: has an unsupported scheme; give a path, or an HTTP or RTSP URL"
        )
    if not is_valid:
        raise SgtoolError(
            f"{redact_url(url)}: is not a valid URL; check its host and port, "
            "and percent-encode special characters in a password and '@' in a path"
        )
    return parts
