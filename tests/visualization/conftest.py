import pytest

from sgtool import write_graphs
from tests.cached_command import reuse_command  # noqa: F401
from tests.visualization.samples import (
    create_edgeless_graph,
    create_page_graph,
    create_riding_graph,
    save_image,
)


@pytest.fixture
def save_graphs(tmp_path):
    def save(*graphs, name="graphs.jsonl"):
        write_graphs(graphs, tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def riding_file(tmp_path, save_graphs):
    """A graph file beside its black image, ride.png."""
    save_image(tmp_path / "ride.png")
    return save_graphs(create_riding_graph())


@pytest.fixture(scope="session")
def album_url(tmp_path_factory):
    """A page of 0.png to 35.png, of which every third has a camel, and of two graphs without an image."""
    directory = tmp_path_factory.mktemp("album")
    graphs = [create_page_graph(f"{index}.png", "horse" if index % 3 else "camel") for index in range(36)]
    for graph in graphs:
        save_image(directory / graph.image, "gray")
    graphs.append(create_edgeless_graph("bus/WhatsApp Image #1 & 2.jpg", "bush"))
    graphs.append(create_edgeless_graph("IMG_0042.jpg", "bike"))
    write_graphs(graphs, directory / "page.html", photo_folders=[directory])
    for path in directory.glob("*.png"):  # the page must be self-contained
        path.unlink()
    return (directory / "page.html").as_uri()
