import os
import subprocess
import sys

import pytest

from sgtool import write_graphs
from tests.visualization.samples import create_edgeless_graph


@pytest.mark.parametrize("arguments", [["graph", "FILE"], ["search", "FILE", "cup"], ["--help"]])
def test_closed_pipe_is_not_an_error(tmp_path, arguments):
    file = tmp_path / "a.json"
    write_graphs(create_edgeless_graph("a.jpg", "cup"), file)
    command = [sys.executable, "-m", "sgtool", *(file if word == "FILE" else word for word in arguments)]
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr.removeprefix(b"read as: cup\n")) == (0, b"")
