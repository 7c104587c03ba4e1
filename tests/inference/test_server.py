"""One real server, with a small queue and its model from a registry."""

import base64
import contextlib
import io
import os
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from jobs import export, serve
from stylefnm_core.faces.templates import ARCFACE
from tests.browser import visit
from tests.faces.photos import saved
from tests.inference.models import ROOT, command, gap, pixels, register
from tests.servers import free_port

pytestmark = pytest.mark.slow
QUEUE = 12


@dataclass
class Server:
    port: int
    process: psutil.Process
    home: Path  # of its temporary files, Ray's logs and its own output

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def post(self, path="/normalize", **content):
        return requests.post(self.url + path, timeout=100, **content)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(requests.get(f"{self.url}/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(it.value for it in samples if (it.name, it.labels) == (name, labels))


@pytest.fixture(scope="module")
def server(bundle, tmp_path_factory):
    registry, port = register(tmp_path_factory.mktemp("registry"), bundle), free_port()
    flags = f"--model models:/faces@best --port {port} --queue {QUEUE}".split()
    with tempfile.TemporaryDirectory() as home:  # short, since Ray's sockets go in it
        environment = os.environ | dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME"), home)
        environment["MLFLOW_TRACKING_URI"] = registry.tracking_uri
        log = Path(home, "output")
        with log.open("w") as file:
            arguments = [sys.executable, "-m", "jobs.serve", *flags]
            process = psutil.Popen(arguments, cwd=ROOT, env=environment, stdout=file, stderr=file)
        try:
            wait_for(lambda: "Serving at" in log.read_text() or process.poll() is not None, 240)
            assert process.poll() is None, log.read_text()
            yield Server(port, process, Path(home))
        finally:
            children = process.children(recursive=True)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
            assert not psutil.wait_procs(children, 20)[1]


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_onnx_python_the_command_and_http_agree(server, bundle, normalizer, london, tmp_path):
    photos = [london(3), london(5, "smiling_left_profile"), london(6, "neutral_right_3quarter")]
    faces = normalizer(photos)
    assert gap(faces[0], faces[1]).max() > 20

    command("--model", bundle, "--out", tmp_path / "m.onnx", main=export.main)
    feed = {"crop": np.stack([face.crop.on(ARCFACE) for face in faces])}
    from_onnx = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed)[0]
    from_command = []
    for photo in photos:
        command(photo, "--model", bundle, "--out", tmp_path)
        from_command.append(pixels(tmp_path / f"{photo.name}.png"))
    answers = [server.post(data=photo.read_bytes()) for photo in photos]
    from_http = [pixels(io.BytesIO(answer.content)) for answer in answers]

    assert np.ptp([np.asarray(faces), from_onnx, from_command, from_http], axis=0).max() <= 1
    assert float(answers[0].headers["X-Identity-Score"]) == pytest.approx(
        faces[0].identity, abs=1e-3
    )
    assert b"Synthetic" in answers[0].content


def test_all_faces_as_json_from_a_form(server, normalizer, couple):
    upload = {"files": {"file": ("us.png", saved(couple))}}
    assert len(server.post("/faces", **upload).json()["faces"]) == 1
    listed = server.post("/faces?all=true", **upload).json()["faces"]
    for given, face in zip(listed, normalizer.faces(couple), strict=True):
        assert gap(pixels(io.BytesIO(base64.b64decode(given["image"]))), face).max() <= 1
        assert np.array(given["landmarks"]) == pytest.approx(face.landmarks, abs=0.1)


def test_each_bad_upload_gets_its_reason(server, london):
    good = london(3).read_bytes()
    for content, code, status in (
        ({"data": b""}, 400, "empty"),
        ({"data": b"<html>"}, 415, "not_an_image"),
        ({"data": good[:9000]}, 422, "truncated"),
        ({"data": saved(np.zeros((99, 99), np.uint8))}, 422, "no_face"),
        ({"data": bytes(60 * 2**20)}, 413, "too_large"),
        ({"data": (bytes(2**20) for _ in range(60))}, 413, "too_large"),
        ({"files": {"a": good, "b": good}}, 400, "bad_form"),
        ({"data": good, "headers": {"Content-Type": "multipart/form-data"}}, 400, "bad_form"),
        ({"data": good, "path": "/faces?all=perhaps"}, 400, "bad_request"),
    ):
        answer = server.post(**content)
        assert (answer.status_code, answer.json()["status"]) == (code, status)
    assert server.metric("stylefnm_uploads_total", status="too_large") == 2


def test_a_full_queue_refuses_at_once_and_recovers(server, london):
    with contextlib.ExitStack() as stalled:
        for _ in range(QUEUE):
            client = stalled.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(b"POST /normalize HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf")
        wait_for(lambda: server.metric("stylefnm_queue") == QUEUE)
        answer = server.post(data=london(3).read_bytes())
        assert (answer.status_code, answer.json()["status"]) == (503, "busy")
        assert answer.headers["Retry-After"] == "1"
        assert requests.get(f"{server.url}/health").json()["status"] == "ok"
    wait_for(lambda: server.metric("stylefnm_queue") == 0)
    assert server.post(data=london(3).read_bytes()).ok


def test_32_clients_each_get_their_own_answer(server, normalizer, london):
    photos = [london(person).read_bytes() for person in (3, 4, 5, 6)]
    expected = normalizer(photos)

    def client(number):
        is_bad, which = number % 10 == 9, number % len(photos)
        while (answer := server.post(data=b"bad" if is_bad else photos[which])).status_code == 503:
            assert answer.json()["status"] == "busy"
            time.sleep(0.3)
        assert is_bad or gap(pixels(io.BytesIO(answer.content)), expected[which]).max() <= 1
        return answer.status_code

    with ThreadPoolExecutor(32) as clients:
        assert Counter(clients.map(client, range(100))) == {200: 90, 415: 10}


def test_an_upload_leaves_no_trace(server, portrait):
    secret = b"a-private-name"
    photo = saved(portrait, "JPEG", comment=secret) + secret * 200_000  # past a form's spool size
    for content in (photo, secret + photo):
        server.post(files={"file": (f"{secret.decode()}.jpg", content)})
    written = [file for file in server.home.rglob("*") if file.is_file()]
    assert any(file.suffix == ".log" for file in written)
    assert not [file for file in written if secret in file.read_bytes()]


def test_an_upload_avoids_the_object_store_which_can_spill_to_disk(server, london):
    assert server.post(data=london(3).read_bytes() + bytes(30 * 2**20)).ok
    children = server.process.children(recursive=True)
    (entrance,) = (child for child in children if "Entrance" in child.name())
    (store,) = (part for part in entrance.memory_maps() if "plasma" in part.path)
    assert store.rss < 5 * 2**20


def test_it_describes_itself_and_listens_on_loopback(server):
    paths = requests.get(f"{server.url}/openapi.json").json()["paths"]
    assert paths.keys() == {"/normalize", "/faces", "/health", "/metrics"}
    assert paths["/normalize"]["post"]["responses"].keys() >= {"200", "413", "415", "422", "503"}
    listening = [
        link.laddr
        for child in (server.process, *server.process.children(recursive=True))
        for link in child.net_connections()
        if link.status == psutil.CONN_LISTEN
    ]
    assert ("127.0.0.1", server.port) in listening
    assert {it.ip.removeprefix("::ffff:") for it in listening} == {"127.0.0.1"}  # Ray's own too


def test_a_taken_port_is_a_mistake_in_the_command(server, bundle, capsys):
    assert command("--model", bundle, "--port", server.port, main=serve.main) == 2
    assert "Cannot listen" in capsys.readouterr().err


DROP = """([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    const event = new DragEvent("drop", {dataTransfer, bubbles: true});
    document.getElementById("drop").dispatchEvent(event);
}"""


def test_the_page_shows_before_and_after(server, normalizer, london):
    with visit(server.url) as seen:
        page = seen.page
        assert "not fit for an identity document" in page.inner_text("footer")
        page.evaluate(DROP, [list(london(3).read_bytes()), "me.jpg"])
        shown = base64.b64decode(page.get_attribute(".after", "src").partition(",")[2])
        face = normalizer(london(3))
        assert gap(pixels(io.BytesIO(shown)), face).max() <= 1
        assert float(page.inner_text(".score")) == pytest.approx(face.identity, abs=0.006)
        widths = "images => Promise.all(images.map(it => it.decode().then(() => it.naturalWidth)))"
        assert page.eval_on_selector_all("img", widths) == [32, 32]
        assert seen.errors == []

        name = "<b>notes<b>.jpg"
        page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": b"text"})
        assert page.inner_text("#status.error").startswith(f"{name}: The file is not a picture")
        assert page.locator("img").count() == 0
        assert all(address.startswith(server.url) for address in seen.requests)
