import pytest
from PIL import Image, ImageDraw

from tests.training.samples import create_stack_graph, write_json_lines


@pytest.fixture
def stacks(tmp_path):
    """60 graphs without image files, whose geometry determines the predicate."""
    return write_json_lines(tmp_path / "stacks.jsonl", map(create_stack_graph, range(60)))


@pytest.fixture(scope="session")
def colors(tmp_path_factory):
    """8 images in which only the color determines the label, the predicate and the attribute."""
    directory, graphs = tmp_path_factory.mktemp("colors"), []
    for index in range(8):
        color, label, predicate = [("red", "apple", "on"), ("blue", "ball", "above")][index % 2]
        boxes = [[8 + index // 2, 4, 40, 32], [4, 40, 60, 60]]
        image = Image.new("RGB", (64, 64), "white")
        for box, fill in zip(boxes, [color, "black"], strict=True):
            ImageDraw.Draw(image).rectangle(box, fill=fill)
        image.save(directory / f"{index}.png")
        objects = [
            {"label": label, "box": boxes[0], "attributes": [color]},
            {"label": "table", "box": boxes[1]},
        ]
        relations = [{"subject": 0, "predicate": predicate, "object": 1}]
        graphs.append({"image": f"{index}.png", "objects": objects, "relations": relations})
    return write_json_lines(directory / "graphs.jsonl", graphs)
