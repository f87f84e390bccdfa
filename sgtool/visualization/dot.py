"""Calls into the Graphviz library that is bundled with the pygraphviz wheel."""

import atexit
import html
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sgtool.errors import SgtoolError
from sgtool.utils.files import write_bytes_atomically
from sgtool.utils.terminal import escape_control_characters

_PICTURE_SUFFIXES = (".dot", ".svg", ".png", ".pdf")
# `size` is in inches. Graphviz scales a larger drawing down to it, to fit memory and PDF viewers' limits.
_DEFAULT_ATTRIBUTES = {"png": {"dpi": "144", "size": "48,48"}, "pdf": {"size": "199,199", "margin": "0"}}
_STDERR_DESCRIPTOR = 2

logger = logging.getLogger("sgtool")


def escape_label(text: str) -> str:
    """Escape untrusted `text` for a quoted or an HTML-like label. An empty text becomes a space."""
    # Graphviz expands backslash sequences such as \N in both kinds of label.
    return html.escape(escape_control_characters(text)).replace("\\", "\\\\") or " "


def get_picture_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`.

    Raises:
        SgtoolError: It is not .dot, .svg, .png or .pdf.
    """
    if (suffix := path.suffix.lower()) not in _PICTURE_SUFFIXES:
        raise SgtoolError(f"{path}: is not a picture format; end the name in {', '.join(_PICTURE_SUFFIXES)}")
    return suffix


def render_dot(source: str, path: Path) -> None:
    """Write the DOT `source` to `path`, rendered in the format that its suffix selects."""
    suffix = get_picture_suffix(path)
    content = source.encode() if suffix == ".dot" else run_graphviz(source, suffix.removeprefix("."))
    write_bytes_atomically(path, content)


def run_graphviz(source: str, output_format: str) -> bytes:
    """Lay out the DOT `source` and render it in a Graphviz `output_format` such as "svg".

    The engine is `dot`, unless the graph's `layout` attribute names another.
    """
    import pygraphviz

    _configure_fallback_fonts()
    with _redirect_stderr_to_log():
        graph = pygraphviz.AGraph(string=source)
        graph.graph_attr.update(_DEFAULT_ATTRIBUTES.get(output_format, {}) | dict(graph.graph_attr))
        return graph.draw(format=output_format, prog="dot")


def run_graphviz_in_subprocess(source: str, output_format: str) -> bytes:
    """Call `run_graphviz` in a new process, because Graphviz never frees an image that it has decoded.

    Raises:
        SgtoolError: The process failed.
    """
    script = (
        f"import sys; from {__name__} import run_graphviz; "
        "sys.stdout.buffer.write(run_graphviz(sys.stdin.buffer.read().decode(), sys.argv[1]))"
    )
    command = [sys.executable, "-P", "-c", script, output_format]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, input=source.encode(), capture_output=True, env=environment)
    if result.returncode:
        raise SgtoolError(
            f"Graphviz exited with status {result.returncode}; draw fewer graphs, or write .svg"
        )
    return result.stdout


def _configure_fallback_fonts() -> None:
    """Point fontconfig at matplotlib's fonts on a Linux system without any, such as a bare container."""
    if sys.platform != "linux" or Path(os.environ.get("FONTCONFIG_FILE", "/etc/fonts/fonts.conf")).exists():
        return
    import matplotlib

    cache_directory = tempfile.TemporaryDirectory()
    atexit.register(cache_directory.cleanup)
    font_directories = ("/usr/share/fonts", f"{matplotlib.get_data_path()}/fonts/ttf")
    elements = [f"<dir>{html.escape(directory)}</dir>" for directory in font_directories]
    elements.append(f"<cachedir>{html.escape(cache_directory.name)}</cachedir>")
    config_path = Path(cache_directory.name, "fonts.conf")
    config_path.write_text(f"<fontconfig>{''.join(elements)}</fontconfig>", "utf-8")
    os.environ["FONTCONFIG_FILE"] = str(config_path)


@contextmanager
def _redirect_stderr_to_log() -> Iterator[None]:
    """Log C-level stderr at DEBUG: the bundled fontconfig warns about harmless settings of newer systems."""
    with tempfile.TemporaryFile() as capture_file:
        saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
        os.dup2(capture_file.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
            os.close(saved_descriptor)
            capture_file.seek(0)
            logger.debug("Graphviz: %s", capture_file.read().decode(errors="replace"))
