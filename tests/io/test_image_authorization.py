"""A file outside a graph file's directory reaches no output, and drawings contain nothing but pixels."""

import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

import sgtool
from tests.datasets.samples import COCO, write_files
from tests.io.resolver_samples import (
    BLUE,
    RED,
    extract_colours,
    extract_jpegs,
    hash_file,
    parse_lines,
    working_directory,  # noqa: F401
    write_cup_graphs,
    write_image,
)

OUTSIDE_PATHS = ["../private/passport.jpg", "ABSOLUTE", "link.jpg", "../private/PASSPORT"]


def write_untrusted_graph(image):
    """Write theirs.jsonl, whose `image` leads to a file outside the working directory, and return that."""
    private_file = write_image("../private/passport.jpg").resolve()
    Path("link.jpg").symlink_to(private_file)
    write_cup_graphs("theirs.jsonl", image.replace("ABSOLUTE", str(private_file)), width=60, height=40)
    return private_file


@pytest.mark.parametrize("image", OUTSIDE_PATHS)
@pytest.mark.parametrize("command", [["graph", "theirs.jsonl"], ["search", "theirs.jsonl", "cup"]])
def test_outside_file_is_embedded_only_from_named_directory(cli, command, image):
    write_untrusted_graph(image)
    assert "--photos" in cli(*command, "-o", "a.html").err
    assert extract_colours("a.html") == []
    sgtool.write_graphs(
        sgtool.read_graphs("theirs.jsonl"), "b.svg", photo_folders=["."] * (image != "link.jpg")
    )
    assert extract_colours("b.svg") == []
    cli(*command, "-o", "c.html", "--photos", "../private")
    assert extract_colours("c.html") == [RED]


COMMAND_CHAINS = [
    "convert theirs.jsonl -o mine.jsonl",
    "convert theirs.jsonl -o out/mine.jsonl",
    "convert theirs.jsonl -o ../mine.jsonl",
    "convert theirs.jsonl -o out/a.jsonl; convert out/a.jsonl -o ../mine.jsonl",
    "convert theirs.jsonl -o coco.json; convert coco.json -o mine.jsonl",
    "convert theirs.jsonl -o vrd --to vrd; convert vrd -o mine.jsonl",
    "convert theirs.jsonl -o tasks.json --to label-studio; convert tasks.json -o mine.jsonl",
    "graph theirs.jsonl -o a.jsonl; convert a.jsonl -o mine.jsonl",
    "search theirs.jsonl cup -o a.jsonl; convert a.jsonl -o mine.jsonl",
    "eval theirs.jsonl --predictions theirs.jsonl --save mine.jsonl",
    "eval theirs.jsonl --model vrd --task predcls --save mine.jsonl",
]


@pytest.mark.parametrize("image", OUTSIDE_PATHS[:3])
@pytest.mark.parametrize("chain", COMMAND_CHAINS)
def test_no_command_chain_authorizes_outside_file(cli, tmp_path, chain, image):
    private_file = write_untrusted_graph(image)
    for command in chain.split(";"):
        cli(*shlex.split(command))
    cli("graph", chain.split()[-1], "-o", "a.html")
    assert extract_colours("a.html") == []
    assert not any(hash_file(private_file) in file.read_text() for file in tmp_path.rglob("*.json*"))


@pytest.mark.parametrize("image", ["private/passport.jpg", "ABSOLUTE"])
@pytest.mark.parametrize("chain", ["", *COMMAND_CHAINS[:-1], "graph theirs.jsonl -o mine.json"])
def test_no_command_chain_authorizes_file_in_working_directory(cli, tmp_path, chain, image):
    image = image.replace("ABSOLUTE", str(Path("private/passport.jpg").absolute()))
    private_file = write_image(image)
    write_cup_graphs("inbox/theirs.jsonl", image, width=60, height=40)
    chain = chain.replace("theirs.jsonl", "inbox/theirs.jsonl")
    for command in filter(None, chain.split(";")):
        cli(*shlex.split(command))
    cli("graph", chain.split()[-1] if chain else "inbox/theirs.jsonl", "-o", "a.html")
    assert extract_colours("a.html") == []
    assert not any(hash_file(private_file) in file.read_text() for file in tmp_path.rglob("*.json*"))


def test_file_in_working_directory_needs_digest_or_named_directory(cli):
    file = write_image("images/a.jpg")
    assert "--photos" in cli("graph", write_cup_graphs("out/plain.jsonl", file), "-o", "a.svg").err
    cli("graph", "out/plain.jsonl", "-o", "b.svg", "--photos", ".")
    cli("graph", write_cup_graphs("out/detected.jsonl", file, digest=hash_file(file)), "-o", "c.svg")
    sgtool.write_graphs(sgtool.read_graphs("out/plain.jsonl"), "d.svg")
    assert [extract_colours(f"{name}.svg") for name in "abcd"] == [[], [RED], [RED], [RED]]


def test_copy_keeps_paths_that_authorize_nothing_new(cli):
    images = [write_image("set/a.jpg"), write_image("../outside/b.jpg").resolve(), "missing.jpg"]
    cli("graph", write_cup_graphs("set/all.jsonl", *images), "-o", "copy.jsonl")
    assert [graph.image for graph in sgtool.read_graphs("copy.jsonl")] == list(map(str, images))


def test_function_result_is_saved_without_digest_of_outside_file():
    write_untrusted_graph("../private/passport.jpg")
    (graph,) = sgtool.read_graphs("theirs.jsonl")

    def predict(inputs, image_file):
        return replace(graph, digest=hash_file(image_file))

    sgtool.evaluate("theirs.jsonl", model=predict, task="predcls", save="mine.jsonl")
    assert next(sgtool.read_graphs("mine.jsonl")).digest is None


def test_parent_path_is_not_embedded_from_enclosing_directory(cli, monkeypatch):
    write_untrusted_graph("../private/passport.jpg")
    cli("graph", "theirs.jsonl", "-o", "../copy.jsonl")
    monkeypatch.chdir("..")
    for file in ("work/theirs.jsonl", "copy.jsonl"):
        assert "--photos" in cli("graph", file, "-o", "a.html", "--overwrite").err
        assert extract_colours("a.html") == []


def test_linked_image_directory_is_not_authorized(cli):
    private_file = write_image("../private/passport.jpg").resolve()
    write_cup_graphs("set/test.jsonl", "passport.jpg")
    Path("set/images").symlink_to(private_file.parent)
    cli("convert", "set", "-o", "mine.jsonl")
    for source in ("set", "mine.jsonl"):
        cli("graph", source, "-o", "a.html", "--overwrite")
        assert extract_colours("a.html") == []


@pytest.mark.parametrize("name", ["annotations/instances_private.json", "annotations/instances_...json"])
def test_file_name_cannot_authorize_sibling_directory(cli, monkeypatch, name):
    write_image("private/7.jpg", size=(200, 100))
    write_image("../7.jpg", size=(200, 100))
    file = write_files(Path(), {name: COCO})
    monkeypatch.chdir(file.parent)
    cli("convert", file.name, "-o", "mine.jsonl")
    for source in (file.name, "mine.jsonl"):
        assert "--photos" in cli("graph", source, "-o", "a.html", "--overwrite").err
        assert extract_colours("a.html") == []


def test_label_studio_is_not_told_to_serve_outside_directory(cli):
    write_untrusted_graph("../private/passport.jpg")
    assert (
        "local storage" not in cli("convert", "theirs.jsonl", "-o", "tasks.json", "--to", "label-studio").err
    )


def test_converted_outside_file_stays_readable_and_can_be_authorized(cli):
    private_file = write_untrusted_graph("../private/passport.jpg")
    assert "--photos" in cli("convert", "theirs.jsonl", "-o", "../mine.jsonl").err
    dataset = sgtool.load_dataset("../mine.jsonl")
    assert dataset.find_image(dataset.graphs[0]).samefile(private_file)
    cli("convert", "theirs.jsonl", "-o", "trusted.jsonl", "--photos", "../private")
    cli("graph", "trusted.jsonl", "-o", "a.svg")
    assert extract_colours("a.svg") == [RED]


def test_converted_dataset_is_drawn_on_its_own_images(cli):
    write_image("../set/a.jpg")
    cli("convert", write_cup_graphs("../set/test.jsonl", "a.jpg"), "-o", "mine.jsonl")
    cli("graph", "mine.jsonl", "-o", "a.svg")
    assert extract_colours("a.svg") == [RED]


def test_digest_authorizes_file_anywhere(cli):
    file = write_image("../outside/a.jpg").resolve()
    cli(
        "detect",
        file,
        "--model",
        "vrd",
        "--boxes",
        write_cup_graphs("boxes.jsonl", "a.jpg"),
        "-o",
        "out.jsonl",
    )
    assert parse_lines(Path("out.jsonl").read_text())[0]["digest"] == hash_file(file)
    cli("graph", "out.jsonl", "-o", "a.svg")
    assert extract_colours("a.svg") == [RED]
    write_image(file, BLUE)
    assert "is not the file that the graph was made from" in cli("graph", "out.jsonl", "-o", "b.svg").err
    assert extract_colours("b.svg") == []


def test_detect_with_boxes_reads_only_named_images(cli):
    private_file = write_untrusted_graph("../private/passport.jpg")
    own_file = write_image("images/passport.jpg", BLUE)
    completed = cli("detect", own_file, "--model", "vrd", "--boxes", "theirs.jsonl", status=1)
    assert hash_file(private_file) not in completed.out + completed.err


@pytest.mark.parametrize("suffix", ["html", "svg", "dot"])
def test_drawing_contains_no_metadata_or_absolute_path(cli, tmp_path, suffix):
    files = [write_image(f"{day}/a.jpg", comment=b"at my address").resolve() for day in ("day1", "day2")]
    output = Path(f"out.{suffix}")
    cli("detect", *files, "--model", "vrd", "--boxes", write_cup_graphs("boxes.jsonl", *files), "-o", output)
    assert tmp_path.name not in output.read_text() and "a.jpg" in output.read_text()
    assert [b"address" in jpeg for jpeg in extract_jpegs(output)] == [False, False] * (suffix != "dot")
    assert suffix == "dot" or "day2/a.jpg" in output.read_text()


def test_comparison_contains_no_absolute_path(cli, tmp_path):
    files = [write_cup_graphs(f"{name}.json", name).resolve() for name in "ab"]
    cli("similarity", *files, "-o", "out.svg")
    assert tmp_path.name not in Path("out.svg").read_text() and "b.json" in Path("out.svg").read_text()
