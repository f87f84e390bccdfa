import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from sgtool.cli import main
from sgtool.io.graph_files import write_graph_file
from tests.shared_modules import share_compiled_modules

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
# Printed by whichever test first misses the cache, so no test can expect or exclude it.
FIRST_USE_NOTE = re.compile(r"^(compiling|loading) the .*, once\n", re.M)


@pytest.fixture(scope="session", autouse=True)
def shared_modules():
    with pytest.MonkeyPatch.context() as monkeypatch:
        share_compiled_modules(monkeypatch)
        yield


@pytest.fixture(scope="session")
def data():
    """The directory of research datasets, which is outside the checkout."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the research datasets are absent")
    return directory


@pytest.fixture
def cli(capfd):
    """Run the real command line in this process, check its exit status, and return `out` and `err`."""

    def run(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert (stop.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=FIRST_USE_NOTE.sub("", err))

    return run


@pytest.fixture
def save(tmp_path):
    def write(name, *graphs):
        write_graph_file(graphs, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def imports_of():
    """Run a command in a process of its own and return the top-level modules that it imported."""

    def run(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "sgtool", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}

    return run


@pytest.fixture(scope="session")
def coffee():
    """A cup on a plate on a table."""
    return ROOT / "examples" / "coffee.jpg"


@pytest.fixture(scope="session")
def astronaut():
    return ROOT / "examples" / "astronaut.jpg"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The directory of a tiny model that detects arbitrary objects and relations; see `tiny_model.py`."""
    from sgtool.models.checkpoint import write_checkpoint
    from tests.tiny_model import create_tiny_checkpoint

    checkpoint = create_tiny_checkpoint(tmp_path_factory.mktemp("tiny-model"))
    write_checkpoint(checkpoint)
    return checkpoint.path


@pytest.fixture(scope="session")
def tiny_options(tiny_model):
    """The command-line options that select the tiny model."""
    return ["--model", tiny_model]
