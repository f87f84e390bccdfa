"""A local server that answers file requests as the Hugging Face hub does."""

import hashlib
import threading
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "0123456789abcdef" * 2 + "01234567"


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.headers)
        repository, _, location = self.path[1:].partition("/resolve/")
        revision, _, filename = location.partition("/")
        content = self.server.files.get((repository, revision, filename))
        is_visible = "private" not in repository or "Authorization" in self.headers
        if not is_visible or all(key[0] != repository for key in self.server.files):
            self.send_response(HTTPStatus.UNAUTHORIZED)
            self.send_header("X-Error-Code", "RepoNotFound")
            content = b""
        elif content is None:
            self.send_response(HTTPStatus.NOT_FOUND)
            self.send_header("X-Error-Code", "EntryNotFound")
            content = b""
        else:
            self.send_response(HTTPStatus.OK)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_hub():
    """Yield a server with `url`, `files` by (repository, revision, filename), and the `requests`' headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.url, server.files, server.requests = f"http://127.0.0.1:{server.server_port}", {}, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
