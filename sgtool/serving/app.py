"""The HTTP routes and their OpenAPI description."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.resources import files
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Request
from fastapi.docs import SwaggerUI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from sgtool import __version__
from sgtool.errors import SgtoolError
from sgtool.inference.predictor import Model
from sgtool.io.graph_files import encode_graph
from sgtool.models.postprocess import PostProcessOptions
from sgtool.serving.limits import MAX_TOP, ServerLimits
from sgtool.serving.scheduler import BatchScheduler
from sgtool.serving.uploads import discard_body, read_upload
from sgtool.structures.scene_graph import FORMAT_VERSION, SceneGraph

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src blob: data:; "
    "connect-src 'self'"
)
_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_REQUEST_BODY = {
    "required": True,
    "description": "One encoded image, as the body or as the only file of a form. URLs are not fetched.",
    "content": {
        "application/octet-stream": {"schema": _BINARY_SCHEMA},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _BINARY_SCHEMA}}},
    },
}


class DetectQuery(BaseModel, extra="forbid"):
    """The options of `sgtool detect` that can differ between requests."""

    top: int = Field(PostProcessOptions.top, ge=0, le=MAX_TOP, description="Maximum number of relations.")
    min_score: float | None = Field(None, ge=0, le=1, description="Minimum relation score.")
    min_object_score: float | None = Field(None, ge=0, le=1, description="Minimum object score.")
    per_pair: int = Field(1, ge=1, description="Maximum number of predicates per ordered pair.")
    tidy: bool | None = Field(None, description="Remove duplicate objects and inconsistent relations.")


class ErrorBody(BaseModel):
    """The body of every error response."""

    error: str


def create_app(model: Model, limits: ServerLimits) -> FastAPI:
    """Return the ASGI application that serves `model`."""
    scheduler = BatchScheduler(model)
    request_slots = asyncio.Semaphore(limits.max_queue)
    page = files("sgtool.serving").joinpath("index.html").read_text("utf-8")

    @asynccontextmanager
    async def manage_scheduler(_: FastAPI) -> AsyncIterator[None]:
        yield
        scheduler.shutdown()

    app = FastAPI(title="sgtool", version=__version__, lifespan=manage_scheduler, docs=SwaggerUI())

    @app.post(
        "/v1/detect", responses=_describe_responses(limits), openapi_extra={"requestBody": _REQUEST_BODY}
    )
    async def detect_graph(request: Request, query: Annotated[DetectQuery, Query()]) -> Response:
        """Return the scene graph of one image."""
        if request_slots.locked():
            await discard_body(request)
            message = f"the queue of {limits.max_queue} requests is full; try again later"
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})
        async with request_slots:
            image_request = await read_upload(request, limits)
            future = scheduler.submit(image_request, PostProcessOptions(**query.model_dump()))
            try:
                graph = await asyncio.wrap_future(future)
            except SgtoolError as error:
                return _create_error_response(HTTPStatus.BAD_REQUEST, str(error))
        return Response(encode_graph(graph), media_type="application/json")

    @app.get("/healthz")
    async def get_health() -> dict[str, str]:
        """Report that the model is loaded."""
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})

    _add_error_handlers(app)
    app.openapi()["components"]["schemas"].update(_create_graph_schemas())  # FastAPI caches this document
    return app


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        response = _create_error_response(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_query(request: Request, error: RequestValidationError) -> Response:
        await discard_body(request)
        causes = (f"{cause['loc'][-1]}={cause['input']}: {cause['msg']}" for cause in error.errors())
        return _create_error_response(HTTPStatus.UNPROCESSABLE_ENTITY, "; ".join(causes))

    @app.exception_handler(Exception)
    async def handle_internal_error(_: Request, __: Exception) -> Response:
        return _create_error_response(
            HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; see the server's log"
        )


def _create_error_response(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)


def _describe_responses(limits: ServerLimits) -> dict[int | str, dict[str, Any]]:
    errors = {
        400: "The body is not one readable image.",
        408: f"The body did not arrive within {limits.upload_timeout:g} seconds.",
        413: f"The body is over {limits.max_body_mb:g} MB.",
        422: "A query parameter is unknown or out of range.",
        503: f"{limits.max_queue} requests are already in progress.",
    }
    graph_content = {"application/json": {"schema": {"$ref": "#/components/schemas/SceneGraph"}}}
    return {
        200: {"description": "The scene graph, in the graph file format.", "content": graph_content},
        **{status: {"description": text, "model": ErrorBody} for status, text in errors.items()},
    }


def _create_graph_schemas() -> dict[str, Any]:
    _, schemas = msgspec.json.schema_components([SceneGraph], ref_template="#/components/schemas/{name}")
    schemas["SceneGraph"]["properties"]["version"] = {"type": "integer", "const": FORMAT_VERSION}
    return schemas
