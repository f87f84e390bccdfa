"""The node-link diagram of a graph.

A relation is drawn as a predicate node between two half edges, because an edge label would float between
neighboring edges. Object 3 has the node name and SVG class `o3`; relation 5 and its half edges have `r5`.
"""

import textwrap
from collections import Counter

import networkx

from sgtool.errors import SgtoolError
from sgtool.structures.marks import MissedObject, get_mark
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject
from sgtool.visualization.dot import escape_label
from sgtool.visualization.labels import MARK_SYMBOLS, format_object_names, format_score, format_title
from sgtool.visualization.layout import (
    Attributes,
    Drawing,
    compute_flow_layout,
    compute_grid_layout,
    compute_layered_layout,
)
from sgtool.visualization.style import (
    MARK_COLORS,
    MUTED_COLOR,
    TEXT_COLOR,
    blend_with_white,
    get_object_colors,
)

MAX_OBJECTS = 5000
MAX_RELATIONS = 10_000

_MAX_LAYERED_RELATIONS = 200  # `dot` takes seconds on this many random relations, and minutes on a few more
_ISOLATED_NODES_GAP = 20  # points
_MAX_LINE_LENGTH = 24  # characters of a label
_MAX_LINE_COUNT = 8


def lay_out_diagram(graph: SceneGraph) -> Drawing:
    """Return the diagram with positions. Objects without a relation are arranged below the others.

    Raises:
        SgtoolError: The graph exceeds `MAX_OBJECTS` or `MAX_RELATIONS`.
    """
    if len(graph.objects) > MAX_OBJECTS or len(graph.relations) > MAX_RELATIONS:
        raise SgtoolError(
            f"{format_title(graph) or 'the graph'}: a drawing holds up to {MAX_OBJECTS:,} objects and "
            f"{MAX_RELATIONS:,} relations; filter with `top` or `objects`, or write .graphml"
        )
    diagram = build_diagram(graph)
    connected_names = {name for edge in diagram.edges for name in edge}
    isolated_nodes = {
        name: diagram.nodes.pop(name) for name in list(diagram.nodes) if name not in connected_names
    }
    if not connected_names:
        return compute_flow_layout(isolated_nodes, min_width=0)
    is_small = len(graph.relations) <= _MAX_LAYERED_RELATIONS
    drawing = compute_layered_layout(diagram) if is_small else compute_grid_layout(diagram)
    if isolated_nodes:
        rows = compute_flow_layout(isolated_nodes, min_width=drawing.width)
        drawing.add_drawing(rows, 0, drawing.height + _ISOLATED_NODES_GAP)
    return drawing


def build_diagram(graph: SceneGraph) -> Drawing:
    """Return the diagram's nodes and edges without positions."""
    drawing = Drawing({"rankdir": "LR", "ranksep": "0.3", "nodesep": "0.12"})
    names, colors = format_object_names(graph), get_object_colors(graph)
    for index, scene_object in enumerate(graph.objects):
        attributes = _build_object_node(scene_object, names[index], colors[index])
        drawing.nodes[f"o{index}"] = attributes | {"class": f"o{index}"}
    ranks = _rank_objects(graph)
    for index, relation in enumerate(graph.relations):
        is_backward = ranks[relation.subject] > ranks[relation.object]
        _add_relation(drawing, f"r{index}", relation, colors[relation.subject], is_backward)
    if not graph.objects:
        drawing.nodes["empty"] = {"label": "no objects", "shape": "none", "fontcolor": MUTED_COLOR}
    return drawing


def _build_object_node(scene_object: SceneObject, name: str, color: str) -> Attributes:
    label = f"<B>{_wrap_label(name)}</B>"
    if scene_object.attributes:
        label += f'<BR/><FONT POINT-SIZE="11"><I>{_wrap_label(", ".join(scene_object.attributes))}</I></FONT>'
    is_missed = isinstance(scene_object, MissedObject)
    return {
        "label": f"<{label}>",
        "style": "rounded,filled,dashed" if is_missed else "rounded,filled",
        "color": color,
        "fillcolor": "white" if is_missed else blend_with_white(color),
        "penwidth": "1.8",
        "margin": "0.14,0.08",
    }


def _add_relation(drawing: Drawing, name: str, relation: Relation, color: str, is_backward: bool) -> None:
    mark = get_mark(relation)
    label = (f"{MARK_SYMBOLS[mark]} " if mark else "") + _wrap_label(relation.predicate)
    if relation.score is not None:
        label += f'<FONT POINT-SIZE="10" COLOR="{MUTED_COLOR}">  {format_score(relation.score)}</FONT>'
    drawing.nodes[name] = {
        "label": f"<{label}>",
        "class": name,
        "fontsize": "13",
        "fontcolor": MARK_COLORS[mark] if mark else TEXT_COLOR,
        "style": "filled",
        "color": "white",
        "margin": "0.04,0.02",
    }
    edge = {"class": name, "color": MARK_COLORS[mark] if mark else color}
    if mark == "missed":
        edge["style"] = "dashed"
    subject_name, object_name = f"o{relation.subject}", f"o{relation.object}"
    if is_backward:  # reverse both half edges; Graphviz would reverse only one, and draw a sharp turn
        drawing.edges[object_name, name] = edge | {"dir": "back"}
        drawing.edges[name, subject_name] = edge | {"dir": "none"}
    else:
        drawing.edges[subject_name, name] = edge | {"dir": "none"}
        drawing.edges[name, object_name] = edge


def _rank_objects(graph: SceneGraph) -> dict[int, int]:
    """Map each related object's index to its rank in an order that is topological except within cycles."""
    out_degrees = Counter(relation.subject for relation in graph.relations)
    network = networkx.DiGraph()
    network.add_nodes_from(index for index, _ in out_degrees.most_common())
    network.add_edges_from((relation.subject, relation.object) for relation in graph.relations)
    postorder = list(networkx.dfs_postorder_nodes(network))
    return {index: rank for rank, index in enumerate(reversed(postorder))}


def _wrap_label(text: str) -> str:
    """Return `text` as escaped HTML-like markup, wrapped and truncated."""
    lines = textwrap.wrap(text, _MAX_LINE_LENGTH, max_lines=_MAX_LINE_COUNT, placeholder=" …")
    return "<BR/>".join(map(escape_label, lines or [""]))
