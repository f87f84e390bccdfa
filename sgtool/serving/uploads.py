"""Reading the image of a request, within the size and time limits."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from http import HTTPStatus

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from sgtool.inference.preprocessing import ImageRequest
from sgtool.io.images import NamedBytes
from sgtool.serving.limits import ServerLimits

_DISCARD_TIMEOUT = 2  # seconds


async def read_upload(request: Request, limits: ServerLimits) -> ImageRequest:
    """Return the image in the body of `request`, or in its only multipart file, without decoding it.

    Raises:
        HTTPException: 400 for a malformed body, 408 after `upload_timeout`, 413 over `max_body_mb`.
    """
    try:
        async with asyncio.timeout(limits.upload_timeout), aclosing(_iter_body(request, limits)) as chunks:
            if request.headers.get("content-type", "").lower().startswith("multipart/"):
                return await _read_multipart_file(MultiPartParser(request.headers, chunks, max_files=1))
            content = b"".join([chunk async for chunk in chunks])
            return ImageRequest(None, NamedBytes(content, "the request body"))
    except TimeoutError:
        message = f"the request body did not arrive within {limits.upload_timeout:g} seconds; send it again"
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, message, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the client disconnected during the upload") from None


async def discard_body(request: Request) -> None:
    """Drop the unread body of a rejected request, for at most _DISCARD_TIMEOUT seconds.

    Closing a connection with unread data resets it, and most clients then report that instead of the status.
    """
    if request.headers.get("expect", "").lower() == "100-continue":  # reading would start the upload
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(_DISCARD_TIMEOUT):
            while (await request.receive()).get("more_body"):
                pass


async def _iter_body(request: Request, limits: ServerLimits) -> AsyncGenerator[bytes]:
    max_size, size = limits.max_body_mb * 10**6, 0
    error = HTTPException(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        f"the request body is over {limits.max_body_mb:g} MB; scale the image down or compress it",
    )
    if int(request.headers.get("content-length", 0)) > max_size:
        await discard_body(request)
        raise error
    has_more = True
    while has_more:  # a chunked body has no Content-Length
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        if (size := size + len(chunk)) > max_size:
            if has_more:
                await discard_body(request)
            raise error
        yield chunk


async def _read_multipart_file(parser: MultiPartParser) -> ImageRequest:
    remedy = "send exactly one image file, and options in the query string"
    try:
        form = await parser.parse()
    except MultiPartException as error:
        message = f"the multipart body is invalid ({error.message.rstrip('.')}); {remedy}"
        raise HTTPException(HTTPStatus.BAD_REQUEST, message) from None
    try:
        match form.multi_items():
            case [(_, UploadFile() as file)]:
                name = file.filename or None
                return ImageRequest(name, NamedBytes(await file.read(), name or "the uploaded file"))
            case _:
                raise HTTPException(HTTPStatus.BAD_REQUEST, f"the multipart body is not one file; {remedy}")
    finally:
        await form.close()
