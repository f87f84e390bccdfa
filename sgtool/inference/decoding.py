"""Converts the model's and the postprocessor's arrays to a `SceneGraph`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sgtool.inference.preprocessing import Sample
from sgtool.models.postprocess import SelectedGraphs, decode_relations, round_score
from sgtool.models.structures import Array
from sgtool.structures.scene_graph import SceneGraph, SceneObject

_MIN_ATTRIBUTE_SCORE = 0.5
_MIN_TAG_SCORE = 0.5
_MAX_TAGS = 2
_BOX_DECIMALS = 1


class ObjectArrays(NamedTuple):
    """The fields of `SceneGraphOutput` that are downloaded. The large pair arrays stay on the device."""

    boxes: Array
    labels: Array
    object_scores: Array
    attribute_scores: Array | None
    tag_scores: Array | None


class GraphDecoder(NamedTuple):
    """Holds the names that the model's indices stand for. Empty `attributes` or `tags` are not reported."""

    labels: Sequence[str]
    predicates: Sequence[str]
    attributes: Sequence[str]
    tags: Sequence[str]

    def decode(
        self, sample: Sample, arrays: ObjectArrays, selected: SelectedGraphs, index: int
    ) -> SceneGraph:
        """Return the graph of `sample`, which is element `index` of the batch, with boxes in pixels."""
        rows = np.flatnonzero(selected.object_mask[index])
        objects = self._decode_objects(sample, arrays, index, rows)
        if self.attributes and arrays.attribute_scores is not None:
            objects = [
                replace(
                    scene_object,
                    attributes=scene_object.attributes
                    or _select_names(self.attributes, scores, _MIN_ATTRIBUTE_SCORE),
                )
                for scene_object, scores in zip(objects, arrays.attribute_scores[index, rows], strict=True)
            ]
        tags = sample.graph.tags
        if self.tags and arrays.tag_scores is not None:
            tags = _select_names(self.tags, arrays.tag_scores[index], _MIN_TAG_SCORE)[:_MAX_TAGS]
        relations = decode_relations(selected, index, self.predicates)
        return replace(sample.graph, tags=tags, objects=objects, relations=relations)

    def _decode_objects(
        self, sample: Sample, arrays: ObjectArrays, index: int, rows: np.ndarray
    ) -> list[SceneObject]:
        graph = sample.graph
        if sample.request.input_boxes is None:
            scale = [graph.width, graph.height, graph.width, graph.height]
            boxes = map(
                tuple, (arrays.boxes[index, rows].astype(float) * scale).round(_BOX_DECIMALS).tolist()
            )
        elif sample.request.task == "sgcls":
            boxes = (graph.objects[row].box for row in rows)  # type: ignore[assignment]
        else:
            return [graph.objects[row] for row in rows]
        labels, scores = arrays.labels[index, rows].tolist(), arrays.object_scores[index, rows].tolist()
        return [
            SceneObject(self.labels[label], box, round_score(score))
            for label, box, score in zip(labels, boxes, scores, strict=True)
        ]


def _select_names(names: Sequence[str], scores: np.ndarray, min_score: float) -> tuple[str, ...]:
    """Return the names that score above `min_score`, best first."""
    indices = np.flatnonzero(scores > min_score)
    return tuple(names[index] for index in indices[np.argsort(-scores[indices], kind="stable")])
