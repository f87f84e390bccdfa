"""The compiled postprocessor, which `detect` and exported files run, equals the eager module."""

import pytest

from sgtool.models.assembly import create_postprocessor_spec
from sgtool.models.checkpoint import read_checkpoint
from sgtool.models.postprocess import PostProcessOptions, build_selection_limits, decode_relations
from sgtool.runtime.onnx_backend import OnnxModule

from .samples import PREDICATES, create_crowded_ranking, create_tables, run_postprocessor


@pytest.mark.parametrize(
    ("model_name", "requested_classes", "options"),
    [
        ("default", [], PostProcessOptions()),
        ("default", ["hat", "shoe"], PostProcessOptions(top=50)),
        ("default", [], PostProcessOptions(top=30, min_score=0.1, min_object_score=0.3)),
        ("default", [], PostProcessOptions(top=40, min_score=0)),
        ("default", [], PostProcessOptions(top=400, min_score=0, per_pair=None, tidy=True)),
        ("vrd", [], PostProcessOptions(top=50)),
    ],
)
def test_compiled_module_selects_the_same_graphs(model_name, requested_classes, options):
    config = read_checkpoint(model_name).config
    run_compiled = OnnxModule(create_postprocessor_spec(config))
    shared_inputs = create_tables(config, requested_classes), build_selection_limits(options, config)
    relation_count = 0
    for seed in range(100):
        ranking = create_crowded_ranking(seed, object_count=2 + seed % 18, pair_count=(20, 90)[seed % 2])
        actual, expected = (
            run_compiled(ranking, *shared_inputs),
            run_postprocessor(config, ranking, *shared_inputs),
        )
        assert actual.object_mask.tolist() == expected.object_mask.tolist()
        assert decode_relations(actual, 0, PREDICATES) == decode_relations(expected, 0, PREDICATES)
        relation_count += expected.relation_mask.sum()
    assert relation_count > 100
