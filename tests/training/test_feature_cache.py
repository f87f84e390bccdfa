import pickle

import pytest
import torch

from sgtool.models.checkpoint import read_checkpoint
from sgtool.models.detectors import create_compact_spec, create_owl_vit_spec, specs
from sgtool.training import feature_cache
from sgtool.training.feature_cache import FeatureCache


def test_key_depends_on_precision_detail_and_explicit_versions(coffee, monkeypatch):
    def get_key(device="cpu", detail=192):
        return FeatureCache([create_owl_vit_spec(detail, device)], torch.device(device))._get_key(coffee)

    keys = [get_key(), get_key("cuda:0"), get_key(detail=120)]
    assert get_key("cuda:1") == keys[1]
    for module, name in [(specs, "OWL_VIT_VERSION"), (feature_cache, "FEATURE_CACHE_VERSION")]:
        monkeypatch.setattr(module, name, -1)
        keys.append(get_key())
    assert len(set(keys)) == 5


def test_pickled_copy_reads_entries_and_reports_a_miss(tiny_model, coffee, tmp_path, monkeypatch):
    cache = FeatureCache([create_compact_spec(read_checkpoint(tiny_model))], torch.device("cpu"))
    expected = cache.read(coffee)
    worker_copy = pickle.loads(pickle.dumps(cache))
    monkeypatch.setattr(feature_cache, "get_worker_info", object)
    assert torch.equal(worker_copy.read(coffee).tokens, expected.tokens)
    with pytest.raises(feature_cache.SgtoolError, match="workers=0"):
        worker_copy.read(tmp_path / "uncached.jpg")
