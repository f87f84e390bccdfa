"""PNG, SVG, PDF and DOT output. A picture is a grid of figures, each an image beside its diagram."""

import base64
import html
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from sgtool.io.image_resolver import ImageResolver
from sgtool.structures.marks import get_mark
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import atomic_output, write_bytes_atomically
from sgtool.visualization.diagram import build_diagram, lay_out_diagram
from sgtool.visualization.dot import escape_label, run_graphviz, run_graphviz_in_subprocess
from sgtool.visualization.image_loader import ImageLoader, JpegSettings
from sgtool.visualization.labels import MARK_SYMBOLS, CaptionedGraph
from sgtool.visualization.layout import Drawing
from sgtool.visualization.overlay import draw_overlay
from sgtool.visualization.public_names import format_public_titles
from sgtool.visualization.style import FONT_FAMILY, MARK_COLORS, MUTED_COLOR

_JPEG_SETTINGS = JpegSettings(max_side=1400, quality=88)
_MAX_NOTEBOOK_ELEMENTS = 500  # objects and relations; a larger layout would block the notebook
_ROWS_PER_COLUMN = 4  # figures are wider than they are high

# In points.
_CAPTION_GAP = 6
_DIAGRAM_GAP = 24
_ROW_GAP = 36
_COLUMN_GAP = 48
# Bounds of the geometric mean of an image's sides: its boxes stay legible, and so does the diagram's text.
_MIN_IMAGE_SIDE = 380
_MAX_IMAGE_SIDE = 620
_MAX_ELONGATION = 1.6  # of either side, relative to that mean


def write_picture(graphs: Sequence[CaptionedGraph], path: Path, loader: ImageLoader) -> None:
    """Write the graphs to one .png, .svg or .pdf file, with the images that `loader` provides."""
    write_bytes_atomically(path, _render_picture(graphs, path.name.lower().rpartition(".")[2], loader))


def write_dot(graphs: Iterable[CaptionedGraph], path: Path) -> None:
    """Write one `digraph` per graph, without positions or images."""
    with atomic_output(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        for graph, note in graphs:
            drawing = build_diagram(graph)
            (title,) = format_public_titles([graph])
            if caption := _format_caption(graph, title, note):
                drawing.graph_attributes.update(
                    label=f"<{caption}>", labelloc="t", labeljust="l", fontname=FONT_FAMILY
                )
            file.write(drawing.to_dot())


def render_notebook_svg(graph: SceneGraph) -> str | None:
    """Return the SVG of one graph, or None if it is too large to display without a delay."""
    if len(graph.objects) + len(graph.relations) > _MAX_NOTEBOOK_ELEMENTS:
        return None
    return _render_picture([(graph, "")], "svg", ImageLoader(ImageResolver())).decode()


def _render_picture(graphs: Sequence[CaptionedGraph], output_format: str, loader: ImageLoader) -> bytes:
    titles = format_public_titles([graph for graph, _ in graphs])
    with TemporaryDirectory() as directory:
        figures = []
        for index, (graph, note) in enumerate(graphs):
            caption = _format_caption(graph, titles[index] if note or len(graphs) > 1 else "", note)
            figures.append(_draw_figure(graph, caption, loader, Path(directory, f"{index}.jpg")))
        source = _arrange_figures(figures).to_dot()
        if output_format == "svg":
            return _embed_images(run_graphviz(source, "svg"))
        return run_graphviz_in_subprocess(source, output_format)


def _arrange_figures(figures: list[Drawing]) -> Drawing:
    """Arrange the figures in a grid, in row-major order."""
    column_count = math.ceil(math.sqrt(len(figures) / _ROWS_PER_COLUMN))
    column_widths = [
        max(figure.width for figure in figures[column::column_count]) + _COLUMN_GAP
        for column in range(column_count)
    ]
    grid, top = Drawing(), 0.0
    for row in batched(figures, column_count):
        for column, figure in enumerate(row):
            grid.add_drawing(figure, sum(column_widths[:column]), top)
        top = grid.height + _ROW_GAP
    return grid


def _draw_figure(graph: SceneGraph, caption: str, loader: ImageLoader, image_path: Path) -> Drawing:
    figure, diagram, top = Drawing(), lay_out_diagram(graph), 0.0
    if caption:
        figure.append_text(caption, margin="0,0.04")
        top = figure.height + _CAPTION_GAP
    if not (image := loader.load_image(graph, _JPEG_SETTINGS)):
        figure.add_drawing(diagram, 0, top)
        return figure
    overlay = draw_overlay(graph, image, image_path, _compute_image_height(diagram, image.aspect_ratio))
    center_y = top + max(overlay.height, diagram.height) / 2
    figure.add_drawing(overlay, 0, center_y - overlay.height / 2)
    figure.add_drawing(diagram, overlay.width + _DIAGRAM_GAP, center_y - diagram.height / 2)
    return figure


def _compute_image_height(diagram: Drawing, aspect_ratio: float) -> float:
    """Return the height in points that gives the image about the area of `diagram`."""
    mean_side = min(max(math.sqrt(diagram.width * diagram.height), _MIN_IMAGE_SIDE), _MAX_IMAGE_SIDE)
    max_side = _MAX_ELONGATION * mean_side
    return min(mean_side / math.sqrt(aspect_ratio), max_side, max_side / aspect_ratio)


def _format_caption(graph: SceneGraph, title: str, note: str) -> str:
    """Return HTML-like markup: the title, the tags, the note, and the mark counts as a legend."""
    parts = [f"<B>{escape_label(title)}</B>"] if title else []
    if graph.tags:
        parts.append(f"<I>{escape_label(', '.join(graph.tags))}</I>")
    if note:
        parts.append(f'<FONT COLOR="{MUTED_COLOR}">{escape_label(note)}</FONT>')
    if mark_counts := Counter(filter(None, map(get_mark, graph.relations))):
        parts += [
            f'<FONT COLOR="{MARK_COLORS[mark]}">{symbol} {mark_counts[mark]} {mark}</FONT>'
            for mark, symbol in MARK_SYMBOLS.items()
        ]
    return "     ".join(parts)


def _embed_images(svg: bytes) -> bytes:
    """Replace each link to a temporary JPEG file by a data URL."""

    def embed_image(match: re.Match[bytes]) -> bytes:
        jpeg = Path(html.unescape(match[1].decode())).read_bytes()
        return b'<image xlink:href="data:image/jpeg;base64,%s"' % base64.b64encode(jpeg)

    return re.sub(rb'<image xlink:href="([^"]+)"', embed_image, svg)
