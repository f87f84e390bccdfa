"""HTTP GET with authentication and size limits.

No message here contains a library's own error text, as that may quote the URL's credentials.
"""

import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.client import HTTPException, HTTPResponse, IncompleteRead, responses
from typing import IO
from urllib.error import HTTPError
from urllib.parse import quote, unquote

from sgtool.errors import SgtoolError
from sgtool.io.urls import DEFAULT_PORTS, NETWORK_TIMEOUT, parse_url, redact_url

_CHUNK_SIZE = 1 << 20  # bytes


def open_url(url: str) -> HTTPResponse:
    """Send a GET request and return the open response.

    Credentials in the URL are used for Basic and Digest authentication, with that host and port only.

    Raises:
        SgtoolError: The request failed or has an error status.
    """
    parts = parse_url(url)
    host = parts.netloc.rpartition("@")[2]
    passwords = urllib.request.HTTPPasswordMgrWithPriorAuth()
    if parts.username is not None:
        origin = host if parts.port else f"{host}:{DEFAULT_PORTS[parts.scheme]}"
        username, password = unquote(parts.username), unquote(parts.password or "")
        passwords.add_password(None, f"{parts.scheme}://{origin}/", username, password, is_authenticated=True)
    opener = urllib.request.OpenerDirector()  # build_opener would also follow a redirect to FTP
    opener.addheaders = [("User-Agent", "sgtool")]
    for handler in (
        urllib.request.ProxyHandler(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(context=_get_ssl_context()),
        urllib.request.HTTPDigestAuthHandler(passwords),
        urllib.request.HTTPBasicAuthHandler(passwords),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    with _translate_errors(url):
        request_url = quote(parts._replace(netloc=host).geturl(), safe="%/:?&=#[]@!$'()*+,;~")
        return opener.open(request_url, timeout=NETWORK_TIMEOUT)


def copy_response(url: str, response: HTTPResponse, destination: IO[bytes], max_size: int) -> None:
    """Write the body of the response to `url` to `destination`.

    Raises:
        SgtoolError: The body is incomplete, or larger than `max_size` bytes.
    """
    size = 0
    with _translate_errors(url):
        while size + (response.length or 0) <= max_size:  # `length` counts the bytes that are still due
            if not (chunk := response.read(_CHUNK_SIZE)):
                if response.length:
                    raise IncompleteRead(b"")
                destination.flush()
                return
            size += destination.write(chunk)
    raise SgtoolError(f"{redact_url(url)}: is over {max_size >> 20:,} MiB; download it and give the file")


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return ssl.create_default_context()


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        error.close()
        cause = f"HTTP {error.code} {responses.get(error.code, '')}".strip()
    except IncompleteRead:
        cause = "the connection closed before the end of the file"
    except OSError as error:
        reason = error.__dict__.get("reason", error)  # URLError wraps the socket's error
        fallback = "timed out" if isinstance(reason, TimeoutError) else "the request failed"
        cause = getattr(reason, "strerror", None) or getattr(error, "strerror", None) or fallback
    except (HTTPException, ValueError):
        cause = "invalid request or response"
    else:
        return
    raise SgtoolError(
        f"{redact_url(url)}: cannot be downloaded ({cause}); check the URL, its credentials and the network"
    )
