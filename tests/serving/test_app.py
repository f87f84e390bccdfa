"""The HTTP contract."""

import http.client
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import sgtool
from sgtool.models.postprocess import PostProcessOptions

from .conftest import TIMEOUT


def open_upload(client, content_length):
    """Send the headers of a request, and return the connection."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=TIMEOUT)
    connection.putrequest("POST", "/v1/detect")
    connection.putheader("Content-Length", content_length)
    connection.endheaders()
    return connection


@pytest.mark.parametrize("content_type", ["image/jpeg", "application/x-www-form-urlencoded"])
def test_response_is_a_graph_file(start_server, coffee, tmp_path, content_type):
    headers = {"Content-Type": content_type}  # the second is the default of curl --data-binary
    response = start_server().post("/v1/detect", content=coffee.read_bytes(), headers=headers)
    (tmp_path / "graph.json").write_bytes(response.content)
    (graph,) = sgtool.read_graphs(tmp_path / "graph.json")
    assert (response.status_code, response.headers["content-type"]) == (200, "application/json")
    assert (graph.image, graph.triplets()) == (None, [("<b>cup</b>", "on", "table")])


def test_multipart_file_names_the_graph(start_server, coffee):
    response = start_server().post("/v1/detect", files={"any": ("café.jpg", coffee.read_bytes())})
    assert response.json()["image"] == "café.jpg"


def test_query_parameters_reach_the_model(start_server, fake_model, coffee):
    query = "top=3&min_score=0.5&per_pair=2&tidy=false&min_object_score=0.25"
    start_server().post(f"/v1/detect?{query}", content=coffee.read_bytes())
    assert fake_model.calls == [([None], PostProcessOptions(3, 0.5, 2, False, 0.25))]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ({"content": b""}, 400, "the request body: is empty or not an image"),
        ({"content": b"\xff\xd8\xff\xe0 broken"}, 400, "the request body: "),
        ({"files": {"image": ("notes.txt", b"text")}}, 400, "notes.txt: is empty or not an image"),
        ({"files": {"a": ("a.jpg", b""), "b": ("b.jpg", b"")}}, 400, "exactly one image file"),
        ({"files": {"a": ("a.jpg", b"")}, "data": {"top": "1"}}, 400, "options in the query string"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "multipart body"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, 400, "multipart"),
        ({"content": bytes(1_000_001)}, 413, "over 1 MB"),
        ({"content": [bytes(400_000)] * 3}, 413, "over 1 MB"),
        ({"files": {"image": ("big.jpg", bytes(1_000_001))}}, 413, "over 1 MB"),
        ({"params": {"top": 1001}}, 422, "top=1001"),
        ({"params": {"min_score": "nan"}}, 422, "min_score=nan"),
        ({"params": {"objects": "cat"}}, 422, "objects=cat"),
    ],
)
def test_invalid_request_gets_a_json_error_and_the_next_succeeds(
    start_server, coffee, arguments, status, message
):
    client = start_server(max_body_mb=1, max_queue=1)
    response = client.post("/v1/detect", **arguments)
    assert response.status_code == status
    assert message in response.json()["error"]
    assert client.post("/v1/detect", content=coffee.read_bytes()).status_code == 200


def test_urls_and_paths_are_not_opened(start_server, coffee):
    client = start_server()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.jpg"
        for arguments in ({"content": url}, {"json": {"url": url}}, {"content": str(coffee)}):
            assert client.post("/v1/detect", **arguments).status_code == 400
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_oversized_body_gets_its_status_on_a_closing_connection(start_server):
    connection = http.client.HTTPConnection("127.0.0.1", start_server(max_body_mb=1).base_url.port)
    connection.request("POST", "/v1/detect", bytes(20_000_000), {"Connection": "close"})
    assert connection.getresponse().status == 413


def test_full_queue_gets_503_while_health_checks_pass(start_server, fake_model, coffee):
    client, content = start_server(max_queue=1), coffee.read_bytes()
    fake_model.may_finish.clear()
    with ThreadPoolExecutor() as executor:
        running = executor.submit(client.post, "/v1/detect", content=content)
        assert fake_model.started_calls.acquire(timeout=TIMEOUT)
        rejected, health = client.post("/v1/detect", content=content), client.get("/healthz")
        fake_model.may_finish.set()
    assert (rejected.status_code, rejected.headers["retry-after"]) == (503, "1")
    assert "queue of 1 requests is full" in rejected.json()["error"]
    assert (health.json(), running.result().status_code) == ({"status": "ok"}, 200)
    assert client.post("/v1/detect", content=content).status_code == 200


def test_stalled_upload_times_out_and_frees_its_slot(start_server):
    client = start_server(max_queue=1, upload_timeout=0.3)
    response = open_upload(client, 100).getresponse()
    assert (response.status, "0.3 seconds" in json.load(response)["error"]) == (408, True)
    assert client.post("/v1/detect").status_code == 400


def test_model_failure_gets_500_without_details(start_server, fake_model, coffee, monkeypatch):
    def fail(*_):
        raise sgtool.SgtoolError("/private/model: is damaged")

    client = start_server(max_queue=1)
    with monkeypatch.context() as patch:
        patch.setattr(fake_model, "predict", fail)
        response = client.post("/v1/detect", content=coffee.read_bytes(), headers={"Connection": "close"})
    assert (response.status_code, response.json()) == (500, {"error": "internal error; see the server's log"})
    assert client.post("/v1/detect", content=coffee.read_bytes()).status_code == 200


def test_unknown_route_and_method_get_json_errors(start_server):
    client = start_server()
    assert client.get("/v1/detect").json() == {"error": "Method Not Allowed"}
    assert client.get("/v2").json() == {"error": "Not Found"}


def test_openapi_describes_the_graph_and_the_limits(start_server, coffee):
    client = start_server(max_body_mb=5)
    document, graph = (
        client.get("/openapi.json").json(),
        client.post("/v1/detect", content=coffee.read_bytes()).json(),
    )
    schemas, responses = (
        document["components"]["schemas"],
        document["paths"]["/v1/detect"]["post"]["responses"],
    )
    assert responses["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/SceneGraph")
    assert "5 MB" in responses["413"]["description"]
    assert "openapi.json" in client.get("/docs").text
    for name, value in {
        "SceneGraph": graph,
        "SceneObject": graph["objects"][0],
        "Relation": graph["relations"][0],
    }.items():
        assert value.keys() <= schemas[name]["properties"].keys()


def test_page_shows_the_graph_of_a_dropped_image(start_server, coffee):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    url, requested_urls = str(start_server().base_url).rstrip("/"), []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=executable, args=["--disable-gpu"]).new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        page.evaluate(
            """(bytes) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([new Uint8Array(bytes)], "coffee.jpg"));
                document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }""",
            list(coffee.read_bytes()),
        )
        assert page.wait_for_selector("li").text_content() == "<b>cup</b> on table (0.75)"
        assert page.locator("svg text").all_text_contents() == ["on", "<b>cup</b>", "table"]
        page.set_input_files("#file", {"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
        page.get_by_text("notes.jpg: is empty or not an image").wait_for()
        assert page.locator("main").is_hidden()
    assert all(requested.removeprefix("blob:").startswith(url) for requested in requested_urls)
