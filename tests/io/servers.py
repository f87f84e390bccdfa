"""HTTP and RTSP servers on 127.0.0.1 that run in the test process."""

import base64
import re
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from socketserver import StreamRequestHandler, ThreadingTCPServer

import av

FRAME_RATE = 20
_RTP_CLOCK_RATE = 90_000
_SESSION_DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n{range}"
    "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
)


def create_basic_authorization(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


@contextmanager
def _run_server(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


class HttpHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.server.respond(self)

    def send(self, body=b"", status=200, length=None, **headers):
        """Send a response. `length` overrides the Content-Length, and False omits it."""
        self.send_response(status)
        if length is not False:
            self.send_header("Content-Length", len(body) if length is None else length)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def serve_http(respond):
    """Return a context manager that yields "host:port". `respond` is called with each request's handler."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), HttpHandler)
    server.respond = respond
    return _run_server(server)


class _RtspHandler(StreamRequestHandler):
    """Serves H.264 as RTP interleaved in the TCP connection (RFC 2326, RFC 6184)."""

    def handle(self):
        with suppress(ConnectionError):
            while request_line := self.rfile.readline().decode():
                headers = dict(
                    line.decode().strip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n")
                )
                if self.answer(request_line.split()[0], headers) == "PLAY":
                    return self.stream(next(self.server.sessions, []))

    def answer(self, method, headers):
        status, fields, body = "200 OK", "Session: 1\r\n", ""
        if self.server.credentials and headers.get("Authorization") != create_basic_authorization(
            self.server.credentials
        ):
            method, status, fields = None, "401 Unauthorized", 'WWW-Authenticate: Basic realm="test"\r\n'
        elif method == "DESCRIBE":
            duration = self.server.duration
            body = _SESSION_DESCRIPTION.format(range=f"a=range:npt=0-{duration}\r\n" if duration else "")
            fields = f"Content-Type: application/sdp\r\nContent-Length: {len(body)}\r\n"
        elif method == "SETUP":
            fields += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        self.wfile.write(f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\n{fields}\r\n{body}".encode())
        return method

    def stream(self, images):
        encoder, sequence_numbers = av.CodecContext.create("h264", "w"), count()
        for index, image in enumerate(images):
            if not encoder.is_open:
                encoder.width, encoder.height, encoder.pix_fmt = *image.size, "yuv420p"
                encoder.framerate, encoder.options = FRAME_RATE, {"tune": "zerolatency", "threads": "1"}
            frame = av.VideoFrame.from_image(image)
            frame.pts = index
            for packet in encoder.encode(frame):
                nal_units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
                for position, nal_unit in enumerate(nal_units, 1):
                    marker = 0x80 * (position == len(nal_units))
                    timestamp = index * _RTP_CLOCK_RATE // FRAME_RATE
                    header = struct.pack(">BBHII", 0x80, marker | 96, next(sequence_numbers), timestamp, 1)
                    self.wfile.write(struct.pack(">cBH", b"$", 0, len(header + nal_unit)) + header + nal_unit)
            time.sleep(1 / FRAME_RATE)
        self.wfile.write(b"$\0\1\0cut")  # the connection ends inside a packet
        self.connection.shutdown(socket.SHUT_WR)
        self.rfile.read()


def serve_rtsp(sessions, credentials=None, duration=None):
    """Return a context manager that yields "host:port". Each connection plays the next iterable of images."""
    server = ThreadingTCPServer(("127.0.0.1", 0), _RtspHandler)
    server.sessions, server.credentials, server.duration = iter(sessions), credentials, duration
    return _run_server(server)
