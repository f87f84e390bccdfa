"""The picture of a comparison: two diagrams in which matched objects have the same color."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import networkx

from sgtool.matching import Comparison, Feature
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject
from sgtool.visualization.diagram import lay_out_diagram
from sgtool.visualization.dot import escape_label, render_dot
from sgtool.visualization.explanation import format_headline
from sgtool.visualization.labels import format_object_names
from sgtool.visualization.layout import Drawing
from sgtool.visualization.public_names import get_public_names
from sgtool.visualization.style import MUTED_COLOR, blend_with_white, get_palette_color

_LEGEND = "Matched objects have one color. Dashed lines and [brackets] mark what the other graph lacks."
_LEGEND_GAP, _TITLE_GAP, _DIAGRAM_GAP = 4, 24, 8  # points above each element


class _Side(NamedTuple):
    """One of the two compared graphs."""

    graph: SceneGraph
    shared_features: list[Feature]
    unique_features: list[Feature]
    matched_names: dict[int, list[str]]  # by object index: the names of its matches in the other graph
    colors: dict[int, str]  # by object index; only matched objects have one


def draw_comparison(comparison: Comparison, path: Path, name_a: str, name_b: str) -> None:
    """Draw graph A above graph B.

    Args:
        comparison: The graphs and their mapping.
        path: A .dot, .svg, .png or .pdf file.
        name_a: The title of graph A. A path is reduced to its public name.
        name_b: Likewise for graph B.
    """
    picture, public_names = Drawing(), get_public_names([name_a, name_b])
    picture.append_text(f"<B>{format_headline(comparison)}</B>")
    picture.append_text(f'<FONT COLOR="{MUTED_COLOR}">{_LEGEND}</FONT>', _LEGEND_GAP)
    for name, side in zip((name_a, name_b), _split_comparison(comparison), strict=True):
        picture.append_text(escape_label(public_names[name]), _TITLE_GAP)
        picture.add_drawing(_draw_side(side), 0, picture.height + _DIAGRAM_GAP)
    render_dot(picture.to_dot(), path)


def _split_comparison(comparison: Comparison) -> tuple[_Side, _Side]:
    sides = (
        _Side(comparison.a, list(comparison.shared_a), list(comparison.only_a), defaultdict(list), {}),
        _Side(comparison.b, list(comparison.shared_b), list(comparison.only_b), defaultdict(list), {}),
    )
    names_a, names_b = format_object_names(comparison.a), format_object_names(comparison.b)
    matches = networkx.Graph()  # nodes are (side index, object index)
    for index_a, index_b in comparison.mapping:
        sides[0].matched_names[index_a].append(names_b[index_b])
        sides[1].matched_names[index_b].append(names_a[index_a])
        matches.add_edge((0, index_a), (1, index_b))
    # An object with several matches gives all of them its color.
    for component_index, component in enumerate(networkx.connected_components(matches)):
        for side_index, object_index in component:
            sides[side_index].colors[object_index] = get_palette_color(component_index)
    return sides


def _draw_side(side: _Side) -> Drawing:
    """Lay out the usual diagram, then restyle its nodes and edges by their classes."""
    graph, unique_features = _annotate_graph(side), set(side.unique_features)
    node_styles, edge_styles = {}, {}
    for index in range(len(graph.objects)):
        if color := side.colors.get(index):
            node_styles[f"o{index}"] = {"color": color, "fillcolor": blend_with_white(color)}
        else:
            node_styles[f"o{index}"] = {
                "color": MUTED_COLOR,
                "fillcolor": "white",
                "style": "rounded,filled,dashed",
            }
    for index, relation in enumerate(graph.relations):
        if Feature(relation.subject, relation.predicate, relation.object) in unique_features:
            node_styles[f"r{index}"] = {"fontcolor": MUTED_COLOR}
            edge_styles[f"r{index}"] = {"color": MUTED_COLOR, "style": "dashed"}
        else:
            edge_styles[f"r{index}"] = {"color": side.colors[relation.subject]}
    drawing = lay_out_diagram(graph)
    drawing.nodes = {name: node | node_styles.get(name, {}) for name, node in drawing.nodes.items()}
    drawing.edges = {key: edge | edge_styles[edge["class"]] for key, edge in drawing.edges.items()}
    return drawing


def _annotate_graph(side: _Side) -> SceneGraph:
    """Return a graph whose attribute lines list the matches, with unique labels and attributes bracketed."""
    names, unique_features = format_object_names(side.graph), set(side.unique_features)
    annotations: list[list[str]] = [[] for _ in names]
    for index, matched_names in side.matched_names.items():
        annotations[index].append(f"= {' + '.join(matched_names)}")
    relations = []
    for feature in side.shared_features + side.unique_features:
        subject_index, word, object_index = feature
        if object_index is not None:
            relations.append(Relation(subject_index, word, object_index))
        elif word != side.graph.objects[subject_index].label:
            annotations[subject_index].append(f"[{word}]" if feature in unique_features else word)
        elif feature in unique_features:
            names[subject_index] = f"[{names[subject_index]}]"
    objects = [
        SceneObject(name, attributes=tuple(words)) for name, words in zip(names, annotations, strict=True)
    ]
    return SceneGraph(image=side.graph.image, objects=objects, relations=relations)
