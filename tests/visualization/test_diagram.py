import json
import random

import numpy as np
import pytest

from sgtool import Relation, SceneGraph, SceneObject
from sgtool.visualization.diagram import lay_out_diagram
from sgtool.visualization.layout import measure_nodes


@pytest.mark.parametrize(("object_count", "relation_count"), [(20, 50), (1000, 600)], ids=["layers", "grid"])
def test_nodes_do_not_overlap(object_count, relation_count):
    randrange = random.Random(0).randrange
    graph = SceneGraph(
        objects=[SceneObject("thing" * (1 + randrange(3))) for _ in range(object_count)],
        relations=[
            Relation(randrange(object_count), "on", randrange(object_count), 0.5)
            for _ in range(relation_count)
        ],
    )
    nodes = list(lay_out_diagram(graph).nodes.values())
    assert len(nodes) == object_count + relation_count
    centers = np.array([json.loads(f"[{node['pos']}]") for node in nodes])  # [nodes, 2]
    sizes = np.array(measure_nodes(nodes))  # [nodes, 2]
    overlaps = (abs(centers[:, None] - centers) < (sizes[:, None] + sizes) / 2).all(axis=2)
    assert overlaps.sum() == len(nodes)  # only the diagonal
