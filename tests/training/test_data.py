import numpy as np
import pytest

from tests.training.samples import (
    create_stack_graph,
    format_settings,
    load_weights,
    read_json_lines,
    write_json_lines,
)


def test_label_noise_changes_that_fraction_of_the_predicates(cli, tmp_path):
    dataset = write_json_lines(tmp_path / "a.jsonl", [create_stack_graph(0), *[create_stack_graph(1)] * 500])
    cli("train", dataset, "-o", tmp_path / "run", "--preset", "frequency", *format_settings(label_noise=0.2))
    log_frequencies = load_weights(tmp_path / "run")["relations.dependencies.log_frequency"]
    crate, pallet = 0, 2
    np.testing.assert_allclose(np.exp(log_frequencies[crate, pallet]), [0.2, 0.8], atol=0.05)


@pytest.mark.parametrize(
    ("scale", "size", "message"),
    [
        (1 / 64, {}, "lie in 0..1"),
        (4, {}, "far outside"),
        (1, {"width": 1920, "height": 1080}, "the image is 64 × 64"),
    ],
)
def test_boxes_that_do_not_fit_their_images_are_refused(cli, colors, tmp_path, scale, size, message):
    graphs = [graph | size for graph in read_json_lines(colors)]
    for graph in graphs:
        graph["image"] = str(colors.parent / graph["image"])
        for scene_object in graph["objects"]:
            scene_object["box"] = [scale * edge for edge in scene_object["box"]]
    dataset = write_json_lines(tmp_path / "a.jsonl", graphs)
    assert message in cli("train", dataset, "-o", tmp_path / "run", status=1).err


def test_preset_that_needs_missing_images_is_refused(cli, stacks, tmp_path):
    error = cli("train", stacks, "-o", tmp_path / "run", "--preset", "drnet", status=1).err
    assert "60 of 60 image files are missing" in error
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[dataset]]\npath = "stacks.jsonl"\nwieght = 2', "unknown field `wieght`"),
        ('[[dataset]]\npath = "stacks.jsonl"\nexhaustive = ["crane"]', "did you mean 'crate'"),
        ('aliases = { box = "carton" }\n[[dataset]]\npath = "stacks.jsonl"', "unknown class 'carton'"),
        ('aliases = { lamp = "crate" }\n[[dataset]]\npath = "stacks.jsonl"', "also a class of the data"),
    ],
)
def test_invalid_mixture_is_refused(cli, stacks, tmp_path, text, message):
    (tmp_path / "mixture.toml").write_text(text)
    assert message in cli("train", tmp_path / "mixture.toml", "-o", tmp_path / "run", status=1).err
