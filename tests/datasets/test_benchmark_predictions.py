"""Scene-Graph-Benchmark's `custom_prediction.json`."""

import json

import pytest
from PIL import ExifTags, Image, ImageOps

from sgtool import Relation, SceneGraph, SceneObject, read_graphs


@pytest.fixture
def custom_prediction(tmp_path):
    """Scene-Graph-Benchmark's two files, for an image of 250 × 100 that it scales to 1000 × 400."""
    predicted = {
        "bbox": [[40, 80, 196, 356], [400, 0, 796, 196], [0, 0, 4, 4]],
        "bbox_labels": [2, 1, 1],
        "bbox_scores": [1, 0.5, 0.125],
        "rel_pairs": [[2, 0], [0, 1]],
        "rel_labels": [1, 2],
        "rel_scores": [0.75, 0.5],
    }
    info = {
        "idx_to_files": ["/elsewhere/a.jpg", "/elsewhere/b.png"],
        "ind_to_classes": ["__background__", "horse", "man"],
        "ind_to_predicates": ["__background__", "near", "ride"],
    }
    (tmp_path / "custom_data_info.json").write_text(json.dumps(info))
    (file := tmp_path / "custom_prediction.json").write_text(json.dumps({"1": predicted}))
    return file


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_are_mapped_to_the_displayed_image(custom_prediction, tmp_path, orientation):
    image = Image.new("L", (250, 100))
    image.paste(255, (10, 20, 50, 90))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "b.png", exif=image.getexif())
    displayed = ImageOps.exif_transpose(image)
    (graph,) = read_graphs(custom_prediction)
    assert (graph.objects[0], graph.width, graph.height) == (
        SceneObject("man", displayed.getbbox(), 1),
        *displayed.size,
    )
    assert graph.relations == [Relation(0, "ride", 1, 0.25), Relation(2, "near", 0, 0.09375)]


def test_boxes_stay_unscaled_without_an_image_size(cli, custom_prediction):
    result = cli("graph", custom_prediction)
    assert "ride" in result.out and "'/elsewhere/b.png' stay at a short side of 600" in result.err
    ground_truth = SceneGraph(image="b.jpg", width=250, height=100, objects=[], relations=[])
    assert next(read_graphs(custom_prediction, sized=[ground_truth])).objects[1].box == (100, 0, 200, 50)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("796", "1300", "boxes lie outside 1000 × 400"),
        ("[2, 1, 1]", "[2, 1]", "lists differ in length"),
        ("[2, 1, 1]", "[2, 1, 3]", "class 3 is not defined"),
        ("[2, 0]", "[3, 0]", "a box beyond its 3"),
        ('"1"', '"2"', "idx_to_files entry '2' is not defined"),
    ],
)
def test_invalid_predictions_are_named(cli, custom_prediction, tmp_path, old, new, message):
    Image.new("L", (250, 100)).save(tmp_path / "b.png")
    custom_prediction.write_text(custom_prediction.read_text().replace(old, new))
    assert message in cli("graph", custom_prediction, status=1).err
