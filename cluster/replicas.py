"""The server's Ray Serve replicas: one that takes uploads, and some that redraw them."""

import asyncio
import base64
import io
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import cv2
import PIL.Image
import ray
from fastapi import FastAPI
from ray import serve
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica
from ray.serve.handle import DeploymentHandle

from cluster.http_api import Face, http_api
from stylefnm_core.faces.cropping import Crop
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.reading import BadPhoto
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.normalizer import Normalized, Normalizer
from stylefnm_core.inference.runtimes import runtime_on

BATCH, BATCH_WAIT_SECONDS = 16, 0.002
SPARE = 64  # requests beyond the queue's places, so that it can refuse them and report its health


def _listen_where_ray_does() -> None:
    """Once its class is built, a replica opens a gRPC port on every interface, even where the rest
    of Ray keeps to loopback. Serve has no setting for that address."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    vars(replica)["add_port_to_grpc_server"] = lambda server, _: add_port_to_grpc_server(
        server, address
    )


class Redrawer:
    def __init__(self, model: Model, detector: Detector, device: str, threads: int) -> None:
        _listen_where_ray_does()
        cv2.setNumThreads(1)  # each core has photos of its own
        self._normalizer = Normalizer(model, runtime_on(device, model, threads), threads, detector)
        self._readers = ThreadPoolExecutor(threads)

    async def fingerprint(self) -> str:
        return self._normalizer.model.fingerprint

    async def __call__(self, upload: bytes, all_faces: bool) -> list[Face] | str:
        """Photos are read apart, so that a huge or bad one does not hold up a batch."""
        loop = asyncio.get_running_loop()
        crops = await loop.run_in_executor(self._readers, self._crops, upload, all_faces)
        return crops if isinstance(crops, str) else await self._batched(crops)

    def _crops(self, upload: bytes, all_faces: bool) -> list[Crop] | str:
        try:
            return self._normalizer.crops(upload, all_faces=all_faces)
        except BadPhoto as bad:
            return bad.reason

    @serve.batch(max_batch_size=BATCH, batch_wait_timeout_s=BATCH_WAIT_SECONDS)
    async def _batched(self, photos: list[list[Crop]]) -> list[list[Face]]:
        return await asyncio.to_thread(self._redraw, photos)

    def _redraw(self, photos: list[list[Crop]]) -> list[list[Face]]:
        drawn = self._normalizer.redraw([crop for crops in photos for crop in crops])
        faces = map(self._face, drawn)
        return [[*islice(faces, len(crops))] for crops in photos]

    def _face(self, face: Normalized) -> Face:
        before = io.BytesIO()
        pixels = face.crop.on(self._normalizer.model.template)
        PIL.Image.fromarray(pixels).save(before, "PNG", compress_level=0)
        return Face(
            image=base64.b64encode(face.png()).decode(),
            before=base64.b64encode(before.getvalue()).decode(),
            identity=round(face.identity, 4),
            landmarks=face.landmarks.round(1).tolist(),
        )


@serve.ingress()
class Entrance:
    """There is one, so that the queue and the metrics are those of the whole server."""

    def __init__(self, redrawer: DeploymentHandle, places: int) -> None:
        _listen_where_ray_does()
        self._redrawer, self._places = redrawer, places

    def __serve_build_asgi_app__(self) -> FastAPI:
        return http_api(self._redrawer.remote, self._redrawer.fingerprint.remote, self._places)


def application(
    model: Model, detector: Detector, *, device: str, replicas: int, threads: int, places: int
) -> serve.Application:
    redrawer = serve.deployment(
        Redrawer,
        num_replicas=replicas,
        max_ongoing_requests=places + SPARE,
        ray_actor_options={"num_cpus": threads, "num_gpus": int(device != "cpu")},
    ).bind(model, detector, device, threads)
    entrance = serve.deployment(
        Entrance,
        max_ongoing_requests=places + SPARE,
        max_queued_requests=SPARE,
        ray_actor_options={"num_cpus": 0},
    )
    return entrance.bind(redrawer, places)
