"""`Drawing`, a Graphviz graph held as data, and the algorithms that position its nodes.

Lengths are in points. The origin is the top left corner and y increases downward; only the `pos` attributes
use Graphviz's convention, in which y increases upward.
"""

import json
import math
import re
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, NamedTuple

import graphviz

from sgtool.visualization.dot import run_graphviz
from sgtool.visualization.style import FONT_FAMILY, TEXT_COLOR

Attributes = dict[str, str]

_POINTS_PER_INCH = 72
# The nop2 engine keeps the given positions, and draws an edge without one as a straight line.
_FIXED_LAYOUT = {"layout": "nop2", "splines": "line", "outputorder": "edgesfirst", "pad": "0.12"}
_FORCE_LAYOUT = {"layout": "sfdp", "overlap": "true", "splines": "none"}
_NODE_DEFAULTS = {
    "shape": "box",
    "fontname": FONT_FAMILY,
    "fontcolor": TEXT_COLOR,
    "width": "0",
    "height": "0",
}
_EDGE_DEFAULTS = {"arrowsize": "0.65", "penwidth": "1.3"}
_COORDINATE_PAIR = re.compile(r"([-+\d.]+(?:e[-+]\d+)?),([-+\d.]+(?:e[-+]\d+)?)")

_GRID_ROWS_PER_COLUMN = 2  # nodes are wider than they are high
_GRID_ROW_GAP = 20
_GRID_COLUMN_GAP = 32
_FLOW_GAP = 10
_FLOW_ASPECT_RATIO = 3


class Size(NamedTuple):
    width: float
    height: float


@dataclass
class Drawing:
    """Nodes and edges with their Graphviz attributes.

    Attributes:
        graph_attributes: By default, those that keep the nodes' positions.
        nodes: The attributes by node name.
        edges: The attributes by (tail name, head name).
        width: The extent from the origin, once the nodes have positions.
        height: Likewise.
    """

    graph_attributes: Attributes = field(default_factory=_FIXED_LAYOUT.copy)
    nodes: dict[str, Attributes] = field(default_factory=dict)
    edges: dict[tuple[str, str], Attributes] = field(default_factory=dict)
    width: float = 0
    height: float = 0

    def to_dot(self) -> str:
        """Return the DOT source."""
        digraph = graphviz.Digraph(
            "scene", graph_attr=self.graph_attributes, node_attr=_NODE_DEFAULTS, edge_attr=_EDGE_DEFAULTS
        )
        for name, attributes in self.nodes.items():
            digraph.node(name, **attributes)
        for (tail, head), attributes in self.edges.items():
            digraph.edge(tail, head, **attributes)
        return digraph.source

    def add_node(self, attributes: Attributes, left: float, top: float, size: Size, name: str = "") -> None:
        """Add a node that fills the given rectangle. By default, its name is generated."""
        self.nodes[name or f"n{len(self.nodes)}"] = attributes | {
            "pos": _format_position(left + size.width / 2, top + size.height / 2),
            "width": f"{size.width / _POINTS_PER_INCH:.4f}",
            "height": f"{size.height / _POINTS_PER_INCH:.4f}",
            "fixedsize": "true",
        }
        self._extend_to(left + size.width, top + size.height)

    def add_drawing(self, other: "Drawing", left: float, top: float) -> None:
        """Add a laid-out drawing with its origin at (`left`, `top`). On a name collision, it is prefixed."""
        prefix = "" if self.nodes.keys().isdisjoint(other.nodes) else f"p{len(self.nodes)}_"
        for name, attributes in other.nodes.items():
            self.nodes[prefix + name] = _translate(attributes, left, top)
        for (tail, head), attributes in other.edges.items():
            self.edges[prefix + tail, prefix + head] = _translate(attributes, left, top)
        self._extend_to(left + other.width, top + other.height)

    def append_text(self, markup: str, gap: float = 0, margin: str = "0") -> None:
        """Add a line of HTML-like `markup`, `gap` points below the content. `margin` is in inches."""
        attributes = {"label": f"<{markup}>", "shape": "none", "margin": margin}
        (size,) = measure_nodes([attributes])
        self.add_node(attributes, 0, self.height + gap, size)

    def _extend_to(self, right: float, bottom: float) -> None:
        self.width, self.height = max(self.width, right), max(self.height, bottom)


def compute_layered_layout(drawing: Drawing) -> Drawing:
    """Lay out `drawing` with the `dot` engine, whose running time grows steeply with the edge count."""
    result = _run_layout(drawing)
    _, _, width, height = map(float, result["bb"].split(","))
    output = Drawing(width=width, height=height)
    nodes = result.get("objects", [])
    for node in nodes:
        output.nodes[node["name"]] = _translate(drawing.nodes[node["name"]] | {"pos": node["pos"]}, 0, height)
    for edge in result.get("edges", []):
        key = nodes[edge["tail"]]["name"], nodes[edge["head"]]["name"]
        output.edges[key] = _translate(drawing.edges[key] | {"pos": edge["pos"]}, 0, height)
    return output


def compute_grid_layout(drawing: Drawing) -> Drawing:
    """Lay out `drawing` with the scalable `sfdp` engine, then snap it to a grid without overlaps."""
    nodes = _run_layout(replace(drawing, graph_attributes=_FORCE_LAYOUT))["objects"]
    centers = {node["name"]: tuple(map(float, node["pos"].split(","))) for node in nodes}
    sizes = {node["name"]: _parse_size(node) for node in nodes}
    row_count = math.ceil(math.sqrt(_GRID_ROWS_PER_COLUMN * len(nodes)))
    row_height = max(size.height for size in sizes.values()) + _GRID_ROW_GAP
    output = Drawing(edges=drawing.edges, height=row_count * row_height)
    for column in batched(sorted(centers, key=lambda name: centers[name][0]), row_count):
        column_width = max(sizes[name].width for name in column) + _GRID_COLUMN_GAP
        for row, name in enumerate(sorted(column, key=lambda name: -centers[name][1])):
            position = _format_position(output.width + column_width / 2, (row + 0.5) * row_height)
            output.nodes[name] = drawing.nodes[name] | {"pos": position}
        output.width += column_width
    return output


def compute_flow_layout(nodes: dict[str, Attributes], min_width: float) -> Drawing:
    """Arrange unconnected `nodes` in rows that wrap at `min_width`, or later if there are many nodes."""
    sizes = measure_nodes(list(nodes.values()))
    row_height = max(size.height for size in sizes)
    total_area = row_height * sum(size.width + _FLOW_GAP for size in sizes)
    wrap_width = max(min_width, math.sqrt(_FLOW_ASPECT_RATIO * total_area))
    output = Drawing()
    left = top = 0.0
    for (name, attributes), size in zip(nodes.items(), sizes, strict=True):
        if left and left + size.width > wrap_width:
            left, top = 0, top + row_height + _FLOW_GAP
        output.add_node(attributes, left, top + (row_height - size.height) / 2, size, name)
        left += size.width + _FLOW_GAP
    return output


def measure_nodes(nodes: list[Attributes]) -> list[Size]:
    """Return the size that each node needs for its label."""
    drawing = Drawing(nodes={f"n{index}": node | {"pos": "0,0"} for index, node in enumerate(nodes)})
    return list(map(_parse_size, _run_layout(drawing).get("objects", [])))


def _run_layout(drawing: Drawing) -> dict[str, Any]:
    return json.loads(run_graphviz(drawing.to_dot(), "json0"))


def _parse_size(node: dict[str, str]) -> Size:
    return Size(float(node["width"]) * _POINTS_PER_INCH, float(node["height"]) * _POINTS_PER_INCH)


def _format_position(x: float, y: float) -> str:
    return f"{x:.2f},{-y:.2f}"


def _translate(attributes: Attributes, x_offset: float, y_offset: float) -> Attributes:
    """Shift every point of the `pos` attribute, if there is one."""

    def translate_point(match: re.Match[str]) -> str:
        return _format_position(float(match[1]) + x_offset, y_offset - float(match[2]))

    if "pos" not in attributes:
        return attributes
    return attributes | {"pos": _COORDINATE_PAIR.sub(translate_point, attributes["pos"])}
