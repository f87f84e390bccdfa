import numpy as np
import pytest
from msgspec.structs import replace
from PIL import ExifTags, Image

from sgtool import SceneGraph, SceneObject, SgtoolError
from sgtool.io.video import write_video

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)


def create_graph(*boxes, **fields):
    objects = [SceneObject("cup", box) for box in boxes]
    return SceneGraph(width=200, height=100, objects=objects, relations=[], **fields)


def test_crops_equal_slices_for_every_kind_of_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PIXELS)).save("a.png", exif=exif)
    graph = create_graph((20, 10, 60, 70), (150, 0, 190, 30), image="a.png")
    for source in None, "a.png", (tmp_path / "a.png").read_bytes(), Image.open("a.png"), PIXELS:
        first, second = graph.crop_objects(source)
        assert np.array_equal(first, PIXELS[10:70, 20:60]) and np.array_equal(second, PIXELS[:30, 150:190])


@pytest.mark.parametrize(
    ("box", "padding", "expected_size"),
    [
        ((20, 10, 60, 70), 0.1, (48, 72)),
        ((-10, 90, 30, 105), 0, (30, 10)),
        ((5, 5, 5, 5), 0, (1, 1)),
        ((200, 100, 204, 102), 0, (1, 1)),
    ],
)
def test_crop_is_padded_clipped_and_never_empty(box, padding, expected_size):
    (crop,) = create_graph(box).crop_objects(PIXELS, padding=padding)
    assert crop.size == expected_size


def test_boxes_are_rescaled_to_a_resized_image():
    (crop,) = create_graph((20, 10, 60, 70)).crop_objects(PIXELS[::2, ::2])
    assert np.array_equal(crop, PIXELS[10:70:2, 20:60:2])


def test_video_is_cropped_at_the_graphs_time(tmp_path):
    pytest.importorskip("av")
    frames = ((index / 2, Image.new("RGB", (200, 100), (60 * index,) * 3)) for index in range(4))
    write_video(frames, tmp_path / "a.mp4")
    (crop,) = create_graph((20, 10, 60, 70), time=1.0).crop_objects(tmp_path / "a.mp4")
    assert np.mean(crop) == pytest.approx(120, abs=5)


def test_invalid_input_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = create_graph((20, 10, 60, 70), image="a.png")
    with pytest.raises(SgtoolError, match=r"a\.png: is not found; pass the image"):
        graph.crop_objects()
    Image.fromarray(PIXELS).save("a.png")
    with pytest.raises(SgtoolError, match="is not the file that the graph was made from; pass the image"):
        replace(graph, digest="0" * 16).crop_objects()
    with pytest.raises(SgtoolError, match="does not fit"):
        graph.crop_objects(PIXELS[:, :100])
    with pytest.raises(SgtoolError, match="padding=-1"):
        graph.crop_objects(PIXELS, padding=-1)
    with pytest.raises(SgtoolError, match=r"object 0 .* has no box"):
        create_graph(None).crop_objects(PIXELS)
