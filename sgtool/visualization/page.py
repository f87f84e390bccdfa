"""The self-contained web page.

Each graph is stored as two JSON script elements. The page parses all `graph-data` elements on load, and a
`graph-media` element, which holds the image and the diagram, only when it is displayed.
"""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import msgspec

from sgtool.datasets.geometry import get_box_extent
from sgtool.retrieval.page_language import build_page_language
from sgtool.structures.marks import MissedObject, get_mark
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import atomic_output
from sgtool.utils.progress import show_progress
from sgtool.utils.terminal import escape_control_characters
from sgtool.visualization.diagram import lay_out_diagram
from sgtool.visualization.dot import run_graphviz
from sgtool.visualization.image_loader import EmbeddedImage, ImageLoader, JpegSettings
from sgtool.visualization.labels import CaptionedGraph, format_object_names, format_score
from sgtool.visualization.output_paths import MAX_PAGE_GRAPHS
from sgtool.visualization.overlay import normalize_box, select_labeled_objects
from sgtool.visualization.public_names import format_public_titles
from sgtool.visualization.style import FONT_FAMILY, get_object_colors

# Both lists are in dependency order.
_PAGE_SCRIPTS = ("dom.js", "card.js", "views.js", "grid.js", "viewer.js", "page.js")
_QUERY_SCRIPTS = (
    "utils.js",
    "tokenizer.js",
    "thesaurus.js",
    "lexicon.js",
    "syntax.js",
    "phrase_parser.js",
    "modifiers.js",
    "modifier_parser.js",
    "parser.js",
    "suggestions.js",
    "selection.js",
    "query.js",
    "containment.js",
    "engine.js",
)
_JPEG_SETTINGS_BY_MAX_GRAPHS = {
    50: JpegSettings(max_side=1280, quality=85),
    250: JpegSettings(max_side=960, quality=75),
    MAX_PAGE_GRAPHS: JpegSettings(max_side=640, quality=70),
}
_ALT_TEXT_RELATIONS = 3
_BOX_DECIMALS = 4
# Titles would show node names as tooltips, ids would repeat across graphs, and the font is set on the root.
_REDUNDANT_SVG = re.compile(r'<!--.*?-->|<title>.*?</title>| id="\w+"| font-family="[^"]*"', re.DOTALL)


def write_page(captioned_graphs: Sequence[CaptionedGraph], path: Path, loader: ImageLoader) -> None:
    """Write up to `MAX_PAGE_GRAPHS` graphs to one HTML file, with the images that `loader` provides."""
    graphs = [graph for graph, _ in captioned_graphs]
    jpeg_settings = next(
        settings for max_count, settings in _JPEG_SETTINGS_BY_MAX_GRAPHS.items() if len(graphs) <= max_count
    )
    titles = map(escape_control_characters, format_public_titles(graphs))
    title_counts: Counter[str] = Counter()
    prefix, suffix = _build_template().split("<!-- graphs -->")
    with atomic_output(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(prefix.encode() + _encode_script("language", build_page_language(graphs)))
        progress = show_progress(captioned_graphs, "Drawing", len(graphs))
        for title, (graph, note) in zip(titles, progress, strict=True):
            title_counts[title] += 1
            image = loader.load_image(graph, jpeg_settings)
            text_fields = {
                "title": title,
                "key": title if title and title_counts[title] == 1 else f"{title}~{title_counts[title]}",
                "note": escape_control_characters(note),
                "imageError": "" if image else loader.describe_failure(graph),
            }
            file.write(_encode_script("graph-data", text_fields | _build_graph_data(graph, image)))
            file.write(_encode_script("graph-media", _build_graph_media(graph, image)))
        file.write(suffix.encode())


def build_query_script() -> str:
    """Return the JavaScript function `createQueryEngine`, whose argument is from `build_page_language`."""
    body = "\n".join(_read_asset(f"query/{name}") for name in _QUERY_SCRIPTS)
    exports = "{ parseQuery, splitClauses, getCompletions }"
    return f"function createQueryEngine(language) {{\n{body}\nreturn {exports};\n}}"


def _read_asset(name: str) -> str:
    return files("sgtool.visualization").joinpath("web", name).read_text("utf-8")


def _build_template() -> str:
    """Return page.html with the style sheet and the scripts inlined."""
    script = "\n".join(['"use strict";', build_query_script(), *map(_read_asset, _PAGE_SCRIPTS)])
    return (
        _read_asset("page.html")
        .replace("/* style */", _read_asset("page.css"))
        .replace("/* script */", script)
    )


def _encode_script(class_name: str, value: object) -> bytes:
    # Only these two sequences can close a script element or prevent it from closing.
    content = msgspec.json.encode(value).replace(b"</", b"<\\/").replace(b"<!", b"\\u003c!")
    return b'<script type="application/json" class="%s">%s</script>\n' % (class_name.encode(), content)


def _build_graph_data(graph: SceneGraph, image: EmbeddedImage | None) -> dict[str, object]:
    labeled_indices = select_labeled_objects(graph)
    aspect_ratio: float | None
    if image:
        width, height, aspect_ratio = image.width, image.height, image.aspect_ratio
    else:  # boxes, if there are any, are drawn on a blank frame
        right, bottom = get_box_extent(graph)
        width, height = graph.width or right, graph.height or bottom
        aspect_ratio = width / height if labeled_indices else None
    names, colors = format_object_names(graph), get_object_colors(graph)
    objects = [
        {
            "name": escape_control_characters(name),
            "label": scene_object.label,
            "attributes": scene_object.attributes,
            "score": _round_as_displayed(scene_object.score),
            "color": color,
            "box": scene_object.box
            and [round(value, _BOX_DECIMALS) for value in normalize_box(scene_object.box, width, height)],
            "isMissed": isinstance(scene_object, MissedObject),
        }
        for name, color, scene_object in zip(names, colors, graph.objects, strict=True)
    ]
    relations = [  # as arrays, which keeps a large page small
        (
            relation.subject,
            relation.predicate,
            relation.object,
            _round_as_displayed(relation.score),
            get_mark(relation),
        )
        for relation in graph.relations
    ]
    return {
        "aspectRatio": aspect_ratio,
        "labeledIndices": labeled_indices,
        "tags": graph.tags,
        "objects": objects,
        "relations": relations,
    }


def _build_graph_media(graph: SceneGraph, image: EmbeddedImage | None) -> dict[str, object]:
    _, _, svg_content = run_graphviz(lay_out_diagram(graph).to_dot(), "svg").decode().partition("<svg")
    return {
        "altText": graph.filter(top=_ALT_TEXT_RELATIONS).to_text(),
        "imageUrl": image and "data:image/jpeg;base64," + base64.b64encode(image.jpeg).decode(),
        "svg": f'<svg font-family="{FONT_FAMILY}"' + _REDUNDANT_SVG.sub("", svg_content).replace("\n", " "),
    }


def _round_as_displayed(score: float | None) -> float | None:
    """Round like the diagram's text, so that a threshold of 0.7 keeps a score that reads 0.70."""
    return None if score is None else float(format_score(score))
