"""The server's routes and its bounded queue. An upload exists only in memory."""

import asyncio
import base64
import contextlib
import hashlib
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from pydantic import BaseModel, Field
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from stylefnm_core.faces.reading import MAX_BYTES, REASONS
from stylefnm_core.inference.marking import NOTICE

UPLOAD_SECONDS = 60  # a stalled upload holds a place in the queue
MAX_BODY = MAX_BYTES + 2**16  # with room for a form's own lines
REFUSALS = {
    "empty": (400, "The upload is empty. Send a photo as the body, or as a form's one file."),
    "bad_form": (400, "The form is damaged, or has not exactly one file. Send one photo."),
    "too_slow": (408, f"The upload took over {UPLOAD_SECONDS} seconds. Send a smaller photo."),
    "too_large": (413, REASONS["too_large"]),
    "not_an_image": (415, REASONS["not_an_image"]),
    "truncated": (422, REASONS["truncated"]),
    "no_face": (422, "No face was found. Crop the photo closer."),
    "busy": (503, "The server's queue is full. Try again in a moment."),
}


class Face(BaseModel):
    image: str = Field(description="The synthetic passport photo: a PNG in base64.")
    before: str = Field(description="The upload's face in the same frame: a PNG in base64.")
    identity: float = Field(description="The expert's cosine between the upload and the image.")
    landmarks: list[list[float]] = Field(description="Eyes, nose tip and mouth corners, as x, y.")


class Faces(BaseModel):
    faces: list[Face] = Field(description="The main face first.")


class Refusal(BaseModel):
    status: str = Field(description=f"One of: bad_request, {', '.join(REFUSALS)}.")
    message: str


class Health(BaseModel):
    status: str
    model: str = Field(description="The fingerprint of the model that is served.")


class Refused(Exception):
    """Its argument is a key of REFUSALS."""


# From an upload and `all_faces` to its faces, or the reason for having none.
Redraw = Callable[[bytes, bool], Awaitable[list[Face] | str]]

BINARY = {"type": "string", "format": "binary"}
UPLOAD = {
    "requestBody": {
        "required": True,
        "description": "A JPEG, PNG, WebP, TIFF, BMP, HEIC or AVIF of up to 50 MB.",
        "content": {
            "application/octet-stream": {"schema": BINARY},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"file": BINARY}}},
        },
    }
}
REFUSED: dict[int | str, dict[str, Any]] = {
    code: {
        "model": Refusal,
        "description": ", ".join(name for name, (same, _) in REFUSALS.items() if same == code),
    }
    for code, _ in REFUSALS.values()
}
PICTURE = {
    "description": "The synthetic passport photo.",
    "content": {"image/png": {"schema": BINARY}},
    "headers": {"X-Identity-Score": {"schema": {"type": "number"}}},
}


class Queue:
    """Admits a bounded number of uploads, and counts how each ended."""

    def __init__(self, places: int, metrics: CollectorRegistry) -> None:
        self._places, self._taken = places, 0
        self._ends = Counter("stylefnm_uploads", "By outcome.", ["status"], registry=metrics)
        self._seconds = Histogram("stylefnm_seconds", "For a good upload.", registry=metrics)
        waiting = Gauge("stylefnm_queue", "Uploads waiting or in work.", registry=metrics)
        waiting.set_function(lambda: self._taken)

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        start, status = time.monotonic(), "failed"
        self._taken += 1
        try:
            if self._taken > self._places:
                raise Refused("busy")
            yield
            status = "ok"
            self._seconds.observe(time.monotonic() - start)
        except Refused as refusal:
            status = refusal.args[0]
            raise
        finally:
            self._taken -= 1
            self._ends.labels(status).inc()


def http_api(redraw: Redraw, fingerprint: Callable[[], Awaitable[str]], places: int) -> FastAPI:
    # FastAPI's own pages of documentation load scripts from elsewhere.
    app = FastAPI(title="StyleFNM", description=NOTICE, docs_url=None, redoc_url=None)
    registry = CollectorRegistry()
    queue = Queue(places, registry)
    page = files("cluster").joinpath("page.html").read_text("utf-8")
    private = {"Cache-Control": "no-store"}

    async def faces_of(request: Request, all_faces: bool) -> list[Face]:
        with queue.place():
            outcome = await redraw(await _upload(request), all_faces)
            if isinstance(outcome, str):
                raise Refused(outcome)
            return outcome

    @app.post(
        "/normalize",
        response_class=Response,
        responses={200: PICTURE, **REFUSED},
        openapi_extra=UPLOAD,
    )
    async def normalize(request: Request) -> Response:
        """The passport photo of the upload's main face."""
        (face,) = await faces_of(request, all_faces=False)
        headers = private | {"X-Identity-Score": str(face.identity)}
        return Response(base64.b64decode(face.image), headers=headers, media_type="image/png")

    @app.post("/faces", responses=REFUSED, openapi_extra=UPLOAD)
    async def faces(
        request: Request,
        response: Response,
        all_faces: Annotated[bool, Query(alias="all", description="Not just the main.")] = False,
    ) -> Faces:
        """The same as JSON, with where the face was and how it looked."""
        response.headers.update(private)
        return Faces(faces=await faces_of(request, all_faces))

    @app.get("/health", responses={503: {"model": Health}})
    async def health(response: Response) -> Health:
        """Whether a replica of the model answers."""
        try:
            return Health(status="ok", model=await asyncio.wait_for(fingerprint(), 10))
        except TimeoutError:
            response.status_code = 503
            return Health(status="unavailable", model="")

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Counts and times, in Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def index() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _policy(page)})

    @app.exception_handler(Refused)
    async def refused(request: Request, refusal: Refused) -> JSONResponse:
        code, message = REFUSALS[refusal.args[0]]
        headers = {"Retry-After": "1"} if code == 503 else None
        return JSONResponse({"status": refusal.args[0], "message": message}, code, headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        message = " ".join(f"'{fault['loc'][-1]}': {fault['msg']}." for fault in error.errors())
        return JSONResponse({"status": "bad_request", "message": message}, 400)

    return app


async def _upload(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise Refused("too_large")
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                return await _form_file(request)
            return b"".join([part async for part in _limited(request)])
    except TimeoutError:
        raise Refused("too_slow") from None
    except ClientDisconnect:
        raise Refused("truncated") from None


async def _limited(request: Request) -> AsyncGenerator[bytes, None]:
    size = 0
    async for part in request.stream():
        size += len(part)
        if size > MAX_BODY:
            raise Refused("too_large")
        yield part


async def _form_file(request: Request) -> bytes:
    parser = MultiPartParser(request.headers, _limited(request), max_files=1, max_fields=16)
    parser.spool_max_size = MAX_BODY  # or a file over 1 MB would go to the disk
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError):
        raise Refused("bad_form") from None
    for _, value in form.multi_items():
        if isinstance(value, UploadFile):
            with value.file as file:
                return file.read()
    raise Refused("bad_form")


def _policy(page: str) -> str:
    """Lets the browser run the page's own script and style, and talk to this server alone."""
    digests = {
        tag: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for tag, text in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL)
    }
    inline = "".join(f"; {tag}-src 'sha256-{digest}'" for tag, digest in digests.items())
    return f"default-src 'none'; connect-src 'self'; img-src data:{inline}"
