import hashlib

import httpx2
import pytest

from stylefnm_core import assets
from stylefnm_core.errors import UserError

CONTENT = b"weights"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty asset folder, and a known network `toy` that is also published on the hub."""
    toy = assets.Asset(("toy.onnx",), "its page", hashlib.sha256(CONTENT).hexdigest(), "some/toy")
    monkeypatch.setitem(assets.ASSETS, "toy", toy)
    monkeypatch.setenv("STYLEFNM_ASSETS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path


def put_in_hub_cache(folder, content):
    repository = folder / "hub" / "models--some--toy"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    (snapshot / "toy.onnx").write_bytes(content)
    return snapshot / "toy.onnx"


@pytest.mark.parametrize("name", ["yunet", "sface", "mobilefacenet"])
def test_the_real_files_have_the_recorded_hashes(shared, name):
    assert assets.locate(name).parent == shared / "models"


def test_the_folder_comes_before_the_hub(folder):
    cached = put_in_hub_cache(folder, CONTENT)
    assert assets.locate("toy") == cached
    (folder / "toy.onnx").write_bytes(CONTENT)
    assert assets.locate("toy") == folder / "toy.onnx"


def test_a_cached_network_costs_no_request_and_a_failed_one_is_explained(folder, monkeypatch):
    asked = []

    def refuse(request):
        asked.append(request.url.path)
        raise httpx2.ProxyError("refused")

    client = httpx2.Client(transport=httpx2.MockTransport(refuse))  # it opens no socket
    monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", client)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with pytest.raises(UserError, match="the model hub did not deliver it"):
        assets.locate("toy")
    assert "/some/toy/resolve/main/toy.onnx" in asked

    asked.clear()
    cached = put_in_hub_cache(folder, CONTENT)
    assert (assets.locate("toy"), asked) == (cached, [])


def test_another_file_under_the_name_is_refused_from_either_place(folder):
    put_in_hub_cache(folder, b"other")
    with pytest.raises(UserError, match=r"snapshots.*SHA-256 differs.*its page"):
        assets.locate("toy")
    (folder / "toy.onnx").write_bytes(CONTENT[:-1])
    with pytest.raises(UserError, match=f"{folder}/toy.onnx.*SHA-256 differs"):
        assets.locate("toy")


def test_a_missing_network_says_where_to_get_it_and_where_to_put_it(folder, monkeypatch):
    with pytest.raises(UserError, match=f"not in {folder}.*huggingface.co/opencv/face_recognition"):
        assets.locate("sface")
    monkeypatch.delenv("STYLEFNM_ASSETS")
    with pytest.raises(UserError, match=r"resnet50_ft_weight.pkl.*ox-vgg.*set STYLEFNM_ASSETS"):
        assets.locate("vggface2")


def test_any_published_file_name_is_found(folder):
    (folder / "resnet50_scratch_dims_2048.pth").write_bytes(CONTENT)
    assert assets.locate("vggface2").name == "resnet50_scratch_dims_2048.pth"


def test_a_misspelt_name_points_at_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'yunet'"):
        assets.locate("yunnet")
