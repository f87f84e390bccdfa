"""Downloads, from a mock hub on 127.0.0.1."""

import os
import socket
import subprocess
import sys

import pytest
from huggingface_hub import constants

import sgtool
from sgtool.models.owl_vit_files import download_owl_vit
from sgtool.runtime.hub import download_files
from tests.runtime.mock_hub import COMMIT, serve_hub


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock hub that the client uses, with an empty cache and a user who is logged in."""
    with serve_hub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "test-token")
        yield server


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_timeout_beyond_the_limit_of_epoll_still_downloads(hub, monkeypatch, setting):
    monkeypatch.setattr(constants, setting, 1_500_000_000)
    hub.files["owner/name", "main", "model.bin"] = b"weights"
    assert (download_files("owner/name", ["model.bin"]) / "model.bin").read_bytes() == b"weights"
    assert getattr(constants, setting) * 1000 < 2**31


def test_public_files_are_fetched_once_without_token_or_telemetry(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)  # as if imported before sgtool
    hub.files["owner/name", "main", "a.json"] = b"{}"
    directory = download_files("owner/name", ["a.json"])
    assert hub.requests and not any("Authorization" in headers for headers in hub.requests)
    assert not any("torch" in headers["User-Agent"] for headers in hub.requests)
    assert constants.HF_HUB_DISABLE_TELEMETRY
    hub.requests.clear()
    assert download_files("owner/name", ["a.json"]) == directory and hub.requests == []


def test_private_repository_gets_the_token(hub):
    hub.files["owner/private", "main", "a.json"] = b"{}"
    assert (download_files("owner/private", ["a.json"]) / "a.json").read_bytes() == b"{}"
    assert hub.requests[-1]["Authorization"] == "Bearer test-token"


def test_timm_backbone_is_fetched_once_without_token(hub):
    import safetensors.torch
    import timm
    import torch

    from sgtool.models.detectors.backbone import create_timm_model

    state = timm.create_model("test_resnet").state_dict()
    hub.files["timm/test_resnet.r160_in1k", "main", "model.safetensors"] = safetensors.torch.save(state)
    for is_cached in (False, True):
        hub.requests.clear()
        torch.testing.assert_close(create_timm_model("test_resnet.r160_in1k", True).state_dict(), state)
        assert bool(hub.requests) != is_cached
        assert not any("Authorization" in headers for headers in hub.requests)


@pytest.mark.parametrize(("name", "revision"), [("owner/name", "main"), ("owner/name@v2", "v2")])
def test_model_is_loaded_from_the_hub_at_a_revision(cli, hub, tiny_model, coffee, name, revision):
    for path in tiny_model.iterdir():
        hub.files["owner/name", revision, path.name] = path.read_bytes()
    hub.files["owner/name", revision, "README.md"] = b"# Model card"
    assert cli("detect", coffee, "--model", name).out == cli("detect", coffee, "--model", tiny_model).out
    hub.requests.clear()
    directory = sgtool.load_model(name).checkpoint.path
    assert (directory.name, (directory / "README.md").read_text(), hub.requests) == (
        COMMIT,
        "# Model card",
        [],
    )


def test_unknown_hub_model_is_one_line_and_a_local_typo_makes_no_request(
    cli, hub, coffee, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert "has no config.json" in cli("detect", coffee, "--model", "runs/typo", status=1).err
    assert hub.requests == []
    (line,) = cli("detect", coffee, "--model", "owner/missing", status=1).err.splitlines()
    assert "owner/missing: is not a directory" in line


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SGTOOL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_unreachable_hub_on_first_use_is_one_line(cache, coffee, tmp_path):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        hub = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{closed_port.getsockname()[1]}"}
        command = [sys.executable, "-m", "sgtool", "--quiet", "detect", coffee, "--model", "vrd"]
        environment = {key: value for key, value in os.environ.items() if key != "HF_HUB_CACHE"} | hub
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1 and "owlvit" in line and "first use" in line


def test_new_word_makes_no_request(tmp_path):
    download_owl_vit()
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.setblocking(False)
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}",
            "HF_HUB_CACHE": constants.HF_HUB_CACHE,
            "HF_HUB_ETAG_TIMEOUT": "1",
            "SGTOOL_CACHE": str(tmp_path),
        }
        script = "import sgtool; sgtool.load_model(predicates='riding')"
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        assert list(tmp_path.glob("words/*"))
        with pytest.raises(BlockingIOError):
            hub.accept()
