"""The routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from recurra import __version__
from recurra.runtime.service.service import Service
from recurra.runtime.web.bodies import MOST_BYTES, AnswerBody, HealthBody, HistoryBody, ObservationsBody, ProblemBody
from recurra.runtime.web.guard import TOO_LARGE, Guard
from recurra.runtime.web.metrics import Metering, Meters
from recurra.runtime.web.replies import Replies, Reply
from recurra.runtime.web.worker import Worker

_Body = TypeVar("_Body", bound=BaseModel)
_REFUSALS = {
    401: "The token is missing or wrong.",
    403: "The request comes from another site's page, or names another host.",
    404: "The stream has no such series.",
    409: "The model has no stream, or a series has no forecast yet.",
    413: TOO_LARGE,
    415: "The body is not marked as application/json.",
    422: "The body is malformed, or none of its rows could be used.",
    503: "The state could not be written.",
}


def make_app(service: Service, token: str | None = None, streamless: str | None = None) -> FastAPI:
    """The server of a service. When it shuts down, it waits for the model's last job.

    Args:
        token: The bearer token that requests need, if any.
        streamless: Why the service's stream could not be started, if it was not.
    """
    meters = Meters()
    replies = Replies(service, meters, streamless)
    worker = Worker(replies)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        worker.close()

    app = FastAPIOffline(
        title="Recurra",
        version=__version__,
        description='A table is `{"rows": [{column: value, ...}, ...]}`.',
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
    )

    @app.post("/predict", **_described(HistoryBody, 413, 415, 422))
    async def predict(request: Request) -> Response:
        """Take a history, and return its forecast, prediction or scores. Nothing is kept."""
        return _response(await worker.run(replies.predict, await _read(request, HistoryBody)))

    @app.post("/observations", **_described(ObservationsBody, 409, 413, 415, 422, 503))
    async def observations(request: Request) -> Response:
        """Feed the stream, and return the answers for those series. A bad row gets its own error."""
        return _response(await worker.observe(await _read(request, ObservationsBody)))

    @app.get("/forecast", **_described(None, 404, 409, 422))
    async def forecast(
        series: Annotated[list[str], Query(default_factory=list, description="By default all. May be repeated.")],
    ) -> Response:
        """The forecast, or the last prediction, as things stand."""
        return _response(await worker.run(replies.current, series))

    @app.get("/health", response_model=HealthBody, responses={503: {"model": HealthBody}})
    async def health() -> Response:
        """Whether the server is ready. It is not while its state cannot be written."""
        if not service.durable and not await worker.run(service.recover):
            return JSONResponse({"status": "the state cannot be written"}, 503)
        return JSONResponse({"status": "ok"})

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """Metrics for Prometheus."""
        await worker.run(replies.count_series)
        return Response(generate_latest(meters.registry), media_type=CONTENT_TYPE_LATEST)

    app.add_middleware(Guard, token=token)
    app.add_middleware(Metering, meters=meters, paths=set(app.openapi()["paths"]))
    _complete(app.openapi(), bearer=bool(token))
    return app


def _described(body: type[BaseModel] | None, *refusals: int) -> dict[str, Any]:
    """The arguments that describe a route which answers with a table."""
    responses = {status: {"model": ProblemBody, "description": _REFUSALS[status]} for status in (401, 403, *refusals)}
    described: dict[str, Any] = {"response_model": AnswerBody, "responses": responses}
    if body:
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{body.__name__}"}}}
        described["openapi_extra"] = {"requestBody": {"required": True, "content": content}}
    return described


def _complete(openapi: dict[str, Any], bearer: bool) -> None:
    """Add to the description what FastAPI does not see: the bodies that `_read` takes, and the token."""
    schemas = openapi["components"]["schemas"]
    for body in (HistoryBody, ObservationsBody):
        schemas[body.__name__] = body.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= schemas[body.__name__].pop("$defs", {})
    if bearer:
        openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi["security"] = [{"token": []}]


async def _read(request: Request, kind: type[_Body]) -> _Body:
    """A request's body. It is read here, and not by FastAPI, so that one of no stated length is cut off too."""
    # A page can send a form or plain text to another site without the browser asking that site first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the body with the header 'Content-Type: application/json'.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                raise HTTPException(413, TOO_LARGE)
    except ClientDisconnect:
        raise HTTPException(422, "The body was cut short.") from None
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "The body"
        raise HTTPException(422, f'{place}: {first["msg"]}. Send a table such as {{"rows": [{{...}}]}}.') from None


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, media_type="application/json")
