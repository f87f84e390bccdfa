"""The Visual Genome format."""

from sgtool import load_dataset
from tests.datasets.samples import LAYOUTS, write_files


def test_attributes_are_normalized_and_deduplicated(tmp_path):
    attributes = [
        {"image_id": 7, "attributes": [{"object_id": 2, "attributes": ["Brown ", "brown"]}, {"object_id": 1}]}
    ]
    write_files(tmp_path, LAYOUTS["visual genome"] | {"attributes.json": attributes})
    assert [scene_object.attributes for scene_object in load_dataset(tmp_path).graphs[0].objects] == [
        (),
        ("brown",),
    ]
