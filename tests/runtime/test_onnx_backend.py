import os
import subprocess
import sys

import pytest

import sgtool
from sgtool.models.detectors import create_owl_vit_spec, specs
from sgtool.runtime.cache import get_cache_directory


@pytest.fixture(scope="module")
def model():
    return sgtool.load_model()


def test_onnx_runtime_writes_nothing_to_the_home_directory(model, coffee, tmp_path):
    model(coffee)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    # ONNX Runtime stays silent where it believes that it runs in a test service.
    variables = {name: value for name, value in variables.items() if name not in ("CI", "GITHUB_ACTIONS")}
    environment = variables | {"HOME": str(tmp_path), "SGTOOL_CACHE": str(get_cache_directory())}
    subprocess.run([sys.executable, "-m", "sgtool", "detect", coffee], env=environment, check=True)
    assert list(tmp_path.rglob("*")) == []


def test_cache_key_depends_on_precision_and_version_but_not_on_the_gpu_index(monkeypatch):
    def get_cache_key(device):
        return create_owl_vit_spec(192, device).module.get_cache_key(device)

    keys = [get_cache_key("cpu"), get_cache_key("cuda:0")]
    assert get_cache_key("cuda:1") == keys[1]
    monkeypatch.setattr(specs, "OWL_VIT_VERSION", specs.OWL_VIT_VERSION + 1)
    assert len({*keys, get_cache_key("cpu")}) == 3
