"""A real HTTP server on 127.0.0.1, in front of a model whose timing the tests control."""

import socket
import threading
from contextlib import ExitStack

import httpx2
import pytest
import uvicorn

from sgtool import Relation, SceneGraph, SceneObject, SgtoolError
from sgtool.io.images import read_image
from sgtool.serving.app import create_app
from sgtool.serving.limits import ServerLimits

TIMEOUT = 300  # seconds; a server compiles its model on a cold cache


class FakeModel:
    """Decodes each image and returns a fixed graph. `predict` blocks while `may_finish` is clear."""

    device = "cpu"

    def __init__(self):
        self.calls = []
        self.started_calls = threading.Semaphore(0)
        self.may_finish = threading.Event()
        self.may_finish.set()

    def predict(self, requests, options, on_error):
        self.calls.append(([name for name, *_ in requests], options))
        self.started_calls.release()
        assert self.may_finish.wait(TIMEOUT)
        for name, source, *_ in requests:
            try:
                _, width, height = read_image(source)
            except SgtoolError as error:
                on_error(error)
            else:
                objects = [
                    SceneObject("<b>cup</b>", (1, 2, 30, 40), 0.9),
                    SceneObject("table", (0, 9, 90, 60), 0.8),
                ]
                relations = [Relation(0, "on", 1, 0.75)]
                yield SceneGraph(image=name, width=width, height=height, objects=objects, relations=relations)


@pytest.fixture
def fake_model():
    return FakeModel()


@pytest.fixture
def start_server(fake_model):
    """Return a function that serves `fake_model` with the given limits and returns an HTTP client."""
    with ExitStack() as stack:

        def start(**limits):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            app = create_app(fake_model, ServerLimits(**limits))
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join, TIMEOUT)
            stack.callback(setattr, server, "should_exit", True)
            stack.callback(fake_model.may_finish.set)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return stack.enter_context(httpx2.Client(base_url=url, timeout=TIMEOUT, trust_env=False))

        yield start
