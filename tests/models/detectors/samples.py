import json
import socket
import ssl
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
ASTRONAUT, COFFEE = EXAMPLES / "astronaut.jpg", EXAMPLES / "coffee.jpg"
BOXES = {
    ASTRONAUT: {"person": [20, 15, 365, 511], "helmet": [275, 340, 505, 511]},
    COFFEE: {"cup": [170, 18, 410, 300], "plate": [75, 70, 480, 388]},
}


def forbid_network(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("the network was used")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(ssl.SSLSocket, "send", refuse)  # a connection that an earlier download left open


def write_dataset(path, renamed=None):
    graphs = [
        {
            "image": str(image),
            "objects": [
                *({"label": (renamed or {}).get(label, label), "box": box} for label, box in boxes.items()),
                {"label": "plate", "box": [9, 9, 9, 30]},  # an empty box, as real data sets have
            ],
            "relations": [{"subject": 0, "predicate": "with", "object": 1}],
        }
        for image, boxes in BOXES.items()
    ]
    path.write_text("\n".join(map(json.dumps, graphs)))
    return path
