"""The YOLO format."""

import pytest

from sgtool import SceneObject, SgtoolError, convert, load_dataset, read_graphs
from sgtool.datasets.dataset import list_splits
from sgtool.datasets.input_boxes import read_boxes
from tests.datasets.samples import (
    BOX_ONLY_LAYOUTS,
    EXPECTED,
    YOLO_CONFIG,
    YOLO_ROWS,
    get_rounded_boxes,
    write_files,
)


def test_empty_label_files_are_named(cli, tmp_path):
    write_files(tmp_path, {"labels/7.txt": "\n", "images/7.jpg": None, "classes.txt": "man"})
    assert (
        "such as 7.txt, are all empty" in cli("convert", tmp_path, "-o", tmp_path / "a.jsonl", status=1).err
    )


@pytest.mark.parametrize(
    ("row", "names", "score"),
    [
        ("0 0.5 0.25 0.5 0.25 0.75", YOLO_CONFIG, 0.75),
        ("0 0.5 0.25 0.5 0.25 0.75 12", YOLO_CONFIG, 0.75),  # tracked
        ("0 0.5 0.25 0.5 0.25 12", YOLO_CONFIG, None),
        ("0.0\t0,5\t0,25\t5e-1\t0,25", YOLO_CONFIG, None),
        ("0 0.25 0.125 0.75 0.25 0.5 0.375", YOLO_CONFIG, None),  # a polygon
        ("0 0.25 0.25 0.5 0.125 0.75 0.25 0.5 0.375 0.75", YOLO_CONFIG, 0.75),  # a turned box
        ("0 0.5 0.25 0.5 0.25 0.1 0.1 2 0.9 0.9 2", YOLO_CONFIG + "kpt_shape: [2, 3]", None),
    ],
)
def test_row_kinds_give_the_same_box(tmp_path, row, names, score):
    write_files(tmp_path, {"labels/a.1.txt": row, "data.yaml": names})
    (graph,) = read_boxes(tmp_path)
    assert (graph.image, graph.width, graph.height) == ("a.1.jpg", 1, 1)
    assert graph.objects == [SceneObject("horse", (0.25, 0.125, 0.75, 0.375), score)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 150 25 100 50", "line 3: is not a YOLO label"),
        ("0 0.5 0.5 0.5", "line 3: is not a YOLO label"),
        ("man 0.5 0.5 0.5 0.5", "line 3: is not a YOLO label"),
        ("0 0.5 nan 0.5 0.5", "line 3: is not a YOLO label"),
        ("2 0.5 0.5 0.5 0.5", "category 2 is not defined"),
    ],
)
def test_invalid_row_is_named(cli, tmp_path, row, message):
    file = write_files(tmp_path, BOX_ONLY_LAYOUTS["labelImg"] | {"7.txt": YOLO_ROWS + row})
    result = cli("convert", tmp_path, "-o", tmp_path / "out.jsonl", status=1)
    assert str(file) in result.err and message in result.err and result.err.count("\n") == 1


def test_ids_require_names_and_unlabelled_images_are_empty(cli, tmp_path):
    write_files(tmp_path / "set", {"labels/7.txt": YOLO_ROWS, "images/7.png": None, "images/8.jpg": None})
    (tmp_path / "classes.txt").write_text("of\nanother set")
    command = "convert", tmp_path / "set", "-o", tmp_path / "out.json"
    assert "name the ids with --class-names" in cli(*command, status=1).err
    cli(*command, "--class-names", "coco80")
    predicted = [(g.image, [o.label for o in g.objects]) for g in load_dataset(tmp_path / "out.json").graphs]
    assert predicted == [("7.png", ["bicycle", "person"]), ("8.jpg", [])]
    with pytest.raises(SgtoolError, match="names its classes itself"):
        read_boxes(tmp_path / "out.json", class_names="coco80")


ORIENTED_BOX = "0 0.1 0.2 0.3 0.2 0.3 0.4 0.1 0.4"
POSE = "0 0.5 0.5 0.25 0.75 0.5 0.2 {} 0.45 0.8 {}"
POSE_BOX = (0.375, 0.125, 0.625, 0.875)
NAMES = "names: {0: horse, 1: man}"


def read_objects(directory, rows, config=None):
    files = {"labels/a.txt": rows, "classes.txt": "man"}
    write_files(directory, files | ({"data.yaml": config} if config else {}))
    return load_dataset(directory)[0].objects


@pytest.mark.parametrize(
    ("rows", "config", "box", "score"),
    [
        ("0 0.5 0.4 0.2 1 0.8 1", None, (0.2, 0.4, 0.8, 1), None),  # a triangle on the bottom edge
        ("0 0.5 0.5 0.2 0.2 0.9 1\n0 0.1 0.1 0.2 0.1 0.3 0.3", None, (0.2, 0.2, 0.9, 1), None),
        ("0 0.5 0.5 0.2 0.2 0.9 1\n0 0.5 0.5 0.2 0.2 0.8 2", None, (0.4, 0.4, 0.6, 0.6), 0.9),
        ("0 0.5 0.5 0.2 0.2 0.9 1", "task: segment", (0.2, 0.2, 0.9, 1), None),
        ("0 0.5 0.5 0.2 0.2 0.9 1", "task: detect", (0.4, 0.4, 0.6, 0.6), 0.9),
        (f"{ORIENTED_BOX} 0.9 1", None, (0.1, 0.2, 0.3, 0.4), 0.9),
        (f"{ORIENTED_BOX} 0.9 12", None, (0.1, 0.2, 0.3, 0.4), 0.9),
        (f"{ORIENTED_BOX} 3", None, (0.1, 0.2, 0.3, 0.4), None),
        ("0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6", None, (0.4, 0.4, 0.6, 0.6), None),  # also fits two keypoints
        (POSE.format(2, 1), None, POSE_BOX, None),
        (POSE.format(1, 0) + "\n" + POSE.format(2, 2), None, POSE_BOX, None),
        (POSE.format(0.9, 0.95) + " 0.5 7", "kpt_shape: [2, 3]", POSE_BOX, 0.5),
        (POSE.format("", ""), "kpt_shape: [2, 2]", POSE_BOX, None),
        ("0 0.5 0.5 0.25 0.75 0.9 0.9", "kpt_shape: [1, 2]", POSE_BOX, None),
        ("0 0.5 0.5 -0.25 -0.75", None, POSE_BOX, None),
        ("0,0.5,0.5,0.25,0.75", None, POSE_BOX, None),
    ],
)
def test_row_is_resolved_by_its_geometry_and_the_other_rows(tmp_path, rows, config, box, score):
    assert read_objects(tmp_path, rows, config)[0] == SceneObject("man", box, score)


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        (POSE.format(0.9, 0.95), None, "may be a polygon or a box with keypoints"),
        (POSE.format(0.9, 0.95) + " 0.8", "names: [man]", "may be a polygon or a box with keypoints"),
        (POSE.format("", ""), None, "may be a polygon or a box with keypoints"),
        ("0 0.5 0.5 0.2 0.2 0.9 1", None, "a polygon's corner or a score and a track id"),
        (POSE.format(2, 2), "kpt_shape: [17, 3]", "kpt_shape requires 56"),
    ],
)
def test_ambiguous_row_is_refused(tmp_path, rows, config, message):
    with pytest.raises(SgtoolError, match=rf"a\.txt, line 1: .*{message}"):
        read_objects(tmp_path, rows, config)


def test_polygons_of_different_lengths_are_not_keypoints(tmp_path):
    rows = "0 0.5 0.5 0.6 0.5 0.55 0.6\n0 0.5 0.5 0.6 0.5 0.6 0.7 0.55 0.6"
    boxes = [scene_object.box for scene_object in read_objects(tmp_path, rows)]
    assert boxes == [(0.5, 0.5, 0.6, 0.6), (0.5, 0.5, 0.6, 0.7)]


@pytest.mark.parametrize("file_name", ["classes.txt", "obj.names"])
@pytest.mark.parametrize(
    "names",
    [["1 euro", "2 euro", "50 cent"], ["1 way", "2 lanes"], ["label", "box"], ["#1 jersey", "tench, fish"]],
)
def test_each_line_of_the_names_file_is_a_name(tmp_path, file_name, names):
    write_files(tmp_path, {"labels/7.txt": YOLO_ROWS, file_name: "\n".join(names)})
    dataset = load_dataset(tmp_path)
    assert dataset.labels == names and dataset[0].objects[0].label == names[1]


def write_samples(directory, *images):
    for image in images:
        label_file = image.replace("images/", "labels/").replace(".jpg", ".txt")
        write_files(directory, {image: None, label_file: YOLO_ROWS})


def list_images_by_split(path):
    """Return the file stems per split, and check that each image has its file and its labels."""
    images = {}
    for split in list_splits(path):
        dataset = load_dataset(path, split)
        assert all(get_rounded_boxes(graph) == get_rounded_boxes(EXPECTED) for graph in dataset)
        images[split] = [dataset.find_image(graph).stem for graph in dataset]
    return images


@pytest.mark.parametrize(
    ("config", "prefix"),
    [
        ("path: .\ntrain: train.txt\nval: val.txt", "./"),
        ("train: [train.txt]\nvalidation: [images/c.jpg]\ntest:", ""),
        ("path: ../datasets/mine\ntrain: train.txt\nval: val.txt\ntest: test.txt", "data/"),
        ("path: /content/mine\ntrain: /content/mine/train.txt\nval: val.txt", "C:\\mine\\"),
        ("", "./"),
    ],
)
def test_list_files_define_the_splits(tmp_path, config, prefix):
    write_samples(tmp_path, "images/a.jpg", "images/b.jpg", "images/c.jpg", "images/unlisted.jpg")
    lists = {
        "train.txt": f"{prefix}images/a.jpg\r\n\r\n{prefix}images/b.jpg",
        "val.txt": f"{prefix}images/c.jpg",
    }
    for path in write_files(tmp_path, {"data.yaml": f"{config}\n{NAMES}", **lists}), tmp_path:
        assert list_images_by_split(path) == {"train": ["a", "b"], "val": ["c"]}


@pytest.mark.parametrize(
    ("config_name", "path"), [("set/data.yaml", "."), ("data.yaml", "set"), ("configs/mine.yml", "../set")]
)
def test_directories_of_the_config_define_the_splits(tmp_path, config_name, path):
    write_samples(tmp_path / "set", "images/day/a.jpg", "images/night/a.jpg", "images/train/c.jpg")
    config = f"path: {path}\ntrain:\n  - images/day\n  - images/night/\nval: images/train\n{NAMES}"
    file = write_files(tmp_path, {config_name: config})
    assert list_images_by_split(file) == {"train": ["a", "a"], "val": ["c"]}


@pytest.mark.parametrize("val", ["valid", "val"])
def test_roboflow_config_with_an_absent_test_split(tmp_path, val):
    write_samples(tmp_path / "set", "train/images/a.jpg", "valid/images/b.jpg")
    write_samples(tmp_path, "train/images/other.jpg")
    config = f"train: ../train/images\nval: ../{val}/images\ntest: ../test/images\n{NAMES}"
    file = write_files(tmp_path / "set", {"data.yaml": config})
    assert list_images_by_split(file) == {"train": ["a"], "val": ["b"]}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("train: one.txt\nval: two.txt", "its splits 'one.txt', 'two.txt' do not exist"),
        ("train: images\nval: two.txt", "'two.txt' of split 'val' does not exist"),
        ("train: images\nval: [images, gone]", "'gone' of split 'val' does not exist"),
        ("train: {a: b}", "give a path or a list of paths"),
    ],
)
def test_invalid_split_entry_is_refused(tmp_path, config, message):
    write_samples(tmp_path, "images/a.jpg")
    with pytest.raises(SgtoolError, match=message):
        load_dataset(write_files(tmp_path, {"data.yaml": f"{config}\n{NAMES}"}))


def test_absent_listed_images_are_counted(tmp_path):
    write_samples(tmp_path, "images/a.jpg")
    files = {"data.yaml": f"val: val.txt\n{NAMES}", "val.txt": "./images/a.jpg\n./images/gone.jpg"}
    dataset = load_dataset(write_files(tmp_path, files))
    assert (len(dataset), dataset.missing_image_count, dataset.listed_image_count) == (1, 1, 2)


@pytest.mark.parametrize("route", ["path", "list", "link"])
def test_image_outside_the_dataset_gets_no_digest(tmp_path, route):
    write_files(tmp_path, {"private/passport.jpg": None, "set/labels/passport.txt": YOLO_ROWS})
    config = {"path": "path: ../private\nval: .", "list": "val: val.txt", "link": ""}[route]
    write_files(tmp_path / "set", {"data.yaml": f"{config}\n{NAMES}", "val.txt": "../private/passport.jpg"})
    if route == "link":
        (tmp_path / "set" / "images").symlink_to(tmp_path / "private")
    convert(tmp_path / "set", tmp_path / "out.jsonl")
    (graph,) = read_graphs(tmp_path / "out.jsonl")
    assert (graph.width, graph.digest) == (200, None)
