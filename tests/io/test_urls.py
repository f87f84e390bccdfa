"""Images and videos are downloaded over HTTP, and credentials stay out of all output."""

import hashlib
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sgtool
from sgtool.io.remote import MAX_IMAGE_DOWNLOAD_SIZE, fetch_url
from sgtool.io.urls import redact_url
from tests.io.samples import create_numbered_frames, encode_video, parse_json_lines
from tests.io.servers import create_basic_authorization, serve_http


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:secret@camera:554/main", "rtsp://camera:554/main"),
        ("rtsp://admin:se@cret@camera/main", "rtsp://camera/main"),
        ("rtsp://admin:se/cr#et@camera/main", "rtsp://camera/main"),
        ("rtsp://admin:123/secret@camera/main", "rtsp://camera/main"),
        ("rtsp://camera/user=admin_password=secret_channel=1", "rtsp://camera/user=***"),
        ("rtsp://camera/live?channel=1&pwd=secret", "rtsp://camera/live?channel=1&pwd=***"),
        ("https://host/a.jpg?X-Amz-Signature=secret#secret", "https://host/a.jpg?X-Amz-Signature=***"),
        ("https://host/a.jpg?secret", "https://host/a.jpg?***"),
        ("https://host/a.jpg?file=https://u:secret@b/c", "https://host/a.jpg?file=***"),
        ("http://127.0.0.1:8000/icon@2x.png", "http://127.0.0.1:8000/icon@2x.png"),
    ],
)
def test_credentials_are_redacted(url, expected):
    assert redact_url(url) == expected


@given(st.sampled_from(["admin", "first.last", "me@mail.test"]), st.text("/?#@:.%[] 1a", max_size=6))
def test_password_with_any_punctuation_is_redacted(user, punctuation):
    assert "XYZ" not in redact_url(f"rtsp://{user}:XYZ{punctuation}XYZ@127.0.0.1:554/main")


def test_image_url_gives_the_graph_of_the_file(cli, tiny_options, coffee):
    def respond(request):
        assert request.path == "/caf%C3%A9%20cup?token=secret"
        is_authorized = request.headers["Authorization"] == create_basic_authorization("me:se/cret")
        request.send(coffee.read_bytes() * is_authorized, 200 if is_authorized else 403)

    with serve_http(respond) as address:
        result = cli("detect", f"http://me:se%2Fcret@{address}/café cup?token=secret", coffee, *tiny_options)
    remote, local = parse_json_lines(result.out)
    assert remote == local | {"image": f"http://{address}/café cup?token=***"} and result.err == ""


def test_digest_authentication_is_answered():
    def compute_md5(*fields):
        return hashlib.md5(":".join(fields).encode()).hexdigest()

    expected = compute_md5(compute_md5("me", "camera", "secret"), "nonce", compute_md5("GET", "/a.jpg"))

    def respond(request):
        if expected in request.headers.get("Authorization", ""):
            return request.send(b"content")
        request.send(status=401, WWW_Authenticate='Digest realm="camera", nonce="nonce"')

    with serve_http(respond) as address:
        assert fetch_url(f"http://me:secret@{address}/a.jpg") == b"content"
        with pytest.raises(sgtool.SgtoolError, match="HTTP 401"):
            fetch_url(f"http://me:wrong@{address}/a.jpg")


def test_redirect_to_another_server_drops_the_credentials():
    with (
        serve_http(lambda request: request.send(str(request.headers["Authorization"]).encode())) as target,
        serve_http(lambda request: request.send(status=302, Location=f"http://{target}/a.jpg")) as origin,
    ):
        assert fetch_url(f"http://me:secret@{origin}/a.jpg") == b"None"


def test_failed_urls_are_named_without_credentials_and_the_batch_continues(
    cli, tiny_options, coffee, tmp_path
):
    content = coffee.read_bytes()
    responses = {
        "missing": ({"status": 404}, "HTTP 404 Not Found"),
        "cut": ({"body": content[:999], "length": len(content)}, "closed before the end"),
        "large": ({"length": MAX_IMAGE_DOWNLOAD_SIZE + 1}, "is over 256 MiB"),
        "page": ({"body": b"<html>"}, "not an image"),
        "list.m3u8": ({"body": b"#EXTM3U"}, "playlist"),
        "local": ({"status": 302, "Location": coffee.as_uri()}, "HTTP 302"),
        "live": ({"length": False, "Content_Type": "multipart/x-mixed-replace"}, "only source"),
    }
    with serve_http(
        lambda request: request.send(**responses[request.path[1:].partition("?")[0]][0])
    ) as address:
        causes = {
            f"http://me:secret@{address}/{path}?key=secret": cause for path, (_, cause) in responses.items()
        }
        causes[f"ftp://me:secret@{address}/a.jpg"] = "unsupported scheme"
        causes[f"http://me:secret/@{address}/a.jpg"] = "percent-encode"
        causes[f"http:/me:secret@{address}/a.jpg"] = "matches no image"
        result = cli("detect", *causes, coffee, *tiny_options, "-o", tmp_path / "a.jsonl", status=1)
    for line, cause in zip(result.err.splitlines(), causes.values(), strict=True):
        assert cause in line and address in line and "secret" not in line
    assert [graph.image for graph in sgtool.read_graphs(tmp_path / "a.jsonl")] == [str(coffee)]
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_video_url_gives_the_graphs_of_the_file_and_leaves_no_temporary_file(
    cli, tiny_options, tmp_path, monkeypatch
):
    path = encode_video(tmp_path / "a.mov", create_numbered_frames(30))  # its index is at the end
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with serve_http(
        lambda request: request.send(path.read_bytes(), Content_Type="video/quicktime")
    ) as address:
        graphs = parse_json_lines(cli("detect", path, url := f"http://{address}/video", *tiny_options).out)
    assert len(graphs) == 6 and graphs[3:] == [graph | {"image": url} for graph in graphs[:3]]
    assert not list(tmp_path.glob("sgtool-*"))


def test_resume_skips_identifiable_urls_and_refuses_the_others(cli, tiny_options, coffee, tmp_path):
    requested_paths, output = [], tmp_path / "a.jsonl"

    def respond(request):
        requested_paths.append(request.path)
        request.send(coffee.read_bytes())

    with serve_http(respond) as address:
        options = [*tiny_options, "-o", output, "--resume"]
        cli("detect", f"http://{address}/a.jpg?signature=1", f"http://{address}/get?key=1", *options)
        cli("detect", f"http://{address}/a.jpg?signature=2", f"http://{address}/b.jpg", *options)
        assert "cannot be matched" in cli("detect", f"http://{address}/get?key=2", *options, status=1).err
    assert sorted(requested_paths) == ["/a.jpg?signature=1", "/b.jpg", "/get?key=1"]
    assert len(output.read_text().splitlines()) == 3


def test_urls_with_equal_redacted_names_stay_distinct(cli, tiny_options, coffee):
    with serve_http(lambda request: request.send(coffee.read_bytes())) as address:
        result = cli("detect", f"http://{address}/get?key=1", f"http://{address}/get?key=2", *tiny_options)
    names = [graph["image"].removeprefix(f"http://{address}") for graph in parse_json_lines(result.out)]
    assert names == ["/get?key=***", "/get?key=***#2"]
