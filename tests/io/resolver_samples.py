"""Plain-coloured images and graph files, for tests of which image a graph gets."""

import base64
import hashlib
import io
import json
import re
from pathlib import Path

import pytest
from PIL import Image

RED, BLUE = (254, 0, 0), (0, 0, 254)
OBJECTS = [{"label": "cup", "box": [17, 2, 41, 30]}, {"label": "table", "box": [0, 0, 60, 40]}]
RELATIONS = [{"subject": 0, "predicate": "on", "object": 1}]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run the test in a subdirectory, so that `..` stays inside `tmp_path`."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def write_image(path, colour=RED, size=(60, 40), **options):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **options)
    return path


def write_cup_graphs(path, *images, **fields):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    records = [
        {"image": str(image), "objects": OBJECTS, "relations": RELATIONS, **fields} for image in images
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def hash_file(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]


def extract_jpegs(drawing):
    text = Path(drawing).read_text().replace("\\/", "/")
    return list(map(base64.b64decode, re.findall(r"base64,([\w+/=]+)", text)))


def extract_colours(drawing):
    return [Image.open(io.BytesIO(jpeg)).getpixel((0, 0)) for jpeg in extract_jpegs(drawing)]


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]
