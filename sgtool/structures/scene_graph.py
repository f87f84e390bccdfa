"""`SceneGraph`: the type of a prediction, an annotation, a set of input boxes and a search query."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec.structs import replace

from sgtool.errors import SgtoolError, format_value
from sgtool.structures.adapters import (
    ClassNames,
    build_detections,
    build_network,
    read_detections,
    read_network,
)

if TYPE_CHECKING:
    import networkx
    from PIL import Image

    from sgtool.io.images import ImageSource
    from sgtool.utils.files import StrPath

Box = tuple[float, float, float, float]
"""Left, top, right, bottom, in pixels of the image after EXIF rotation. The width is right minus left."""

FORMAT_VERSION = 1  # of the JSON representation


class SceneObject(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A node of a scene graph.

    Attributes:
        label: The class name.
        box: The bounding box, if known.
        score: The detector's confidence; None for an annotation.
        attributes: Words that describe the object, such as colors.
        id: The track id, which is constant across the frames of a video.
    """

    label: str
    box: Box | None = None
    score: float | None = None
    attributes: tuple[str, ...] = ()
    id: int | None = None


class Relation(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A directed edge of a scene graph.

    Attributes:
        subject: The index of the source node in `SceneGraph.objects`.
        predicate: The name of the relation.
        object: The index of the target node in `SceneGraph.objects`.
        score: The model's confidence; None for an annotation.
    """

    subject: int
    predicate: str
    object: int
    score: float | None = None


class SceneGraph(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The objects of one image and the relations between them.

    Attributes:
        image: The path or name of the image or video file.
        time: The timestamp of a video frame, in seconds.
        width: The image width in pixels.
        height: The image height in pixels.
        digest: A hash of the file, which distinguishes it from other files of the same name.
        tags: Labels of the whole image, such as "kitchen" or "screenshot", most confident first.
        objects: The nodes.
        relations: The edges. A prediction lists them in rank order, which need not be score order.

    Raises:
        ValueError: A box is inverted or not finite, a relation's index is out of range, or `tags` or an
            object's `attributes` is a single string.
    """

    image: str | None = None
    time: float | None = None
    width: int | None = None
    height: int | None = None
    digest: str | None = None
    tags: tuple[str, ...] = ()
    objects: list[SceneObject]
    relations: list[Relation]

    def __post_init__(self) -> None:
        # This runs for every graph that is read or copied, so the checks are inlined.
        if isinstance(self.tags, str):
            raise ValueError(f"image {self.image!r}: tags={self.tags!r} is a string; pass a tuple of strings")
        for index, scene_object in enumerate(self.objects):
            if isinstance(scene_object.attributes, str):
                raise ValueError(
                    f"object {index} ({scene_object.label!r}): give its attributes as a tuple of words"
                )
            box = scene_object.box
            if type(box) is not tuple and hasattr(box, "tolist"):  # an array has no truth value
                self.objects[index] = scene_object = _convert_fields(scene_object)
                box = scene_object.box
            if box and not (
                -math.inf < box[0] <= box[2] < math.inf and -math.inf < box[1] <= box[3] < math.inf
            ):
                raise ValueError(
                    f"image {self.image!r}, object {index} ({scene_object.label!r}): box {list(box)} "
                    "is inverted or not finite; give left, top, right, bottom"
                )
        object_count = len(self.objects)
        for index, relation in enumerate(self.relations):
            if not (0 <= relation.subject < object_count and 0 <= relation.object < object_count):
                raise ValueError(
                    f"image {self.image!r}, relation {index} ({relation.predicate!r}): joins objects "
                    f"{relation.subject} and {relation.object}, but there are {object_count}; "
                    "count them from 0"
                )

    def triplets(self) -> list[tuple[str, str, str]]:
        """Return each relation as (subject label, predicate, object label)."""
        return [
            (self.objects[relation.subject].label, relation.predicate, self.objects[relation.object].label)
            for relation in self.relations
        ]

    def subgraph(self, objects: Iterable[int]) -> Self:
        """Return the subgraph induced by the object indices `objects`, renumbered in the given order."""
        new_indices = {old_index: new_index for new_index, old_index in enumerate(objects)}
        if list(new_indices) == list(range(len(self.objects))):  # nothing to renumber
            return replace(self, objects=list(self.objects), relations=list(self.relations))
        relations = [
            replace(relation, subject=new_indices[relation.subject], object=new_indices[relation.object])
            for relation in self.relations
            if relation.subject in new_indices and relation.object in new_indices
        ]
        return replace(self, objects=[self.objects[index] for index in new_indices], relations=relations)

    def filter(
        self,
        *,
        min_score: float | None = None,
        top: int | None = None,
        predicates: str | Iterable[str] | None = None,
        involving: str | Iterable[str] | None = None,
        objects: str | Iterable[str] | None = None,
        min_object_score: float | None = None,
    ) -> Self:
        """Return a filtered copy, with objects and relations in their original order.

        The object filters apply first. Any relation filter also removes the objects that are left without
        a relation, unless the graph has no relations at all. A score of None passes every threshold.
        Names are given as an iterable or as one comma-separated string.

        Args:
            min_score: The minimum score of a relation.
            top: Keep the first `top` relations that pass the other filters, as `detect` does.
            predicates: Keep the relations with one of these predicates.
            involving: Keep the relations whose subject or object has one of these labels.
            objects: Keep the objects with one of these labels.
            min_object_score: The minimum score of an object.

        Raises:
            SgtoolError: `top` is negative.
        """
        if top is not None and top < 0:
            raise SgtoolError(f"`top={top}` is negative; give a count of 0 or more")
        label_mask = _match_names([scene_object.label for scene_object in self.objects], objects)
        graph = self.subgraph(
            index
            for index, scene_object in enumerate(self.objects)
            if label_mask[index] and _passes_threshold(scene_object.score, min_object_score)
        )
        if not self.relations or all(value is None for value in (min_score, top, predicates, involving)):
            return graph
        involved_mask = _match_names([scene_object.label for scene_object in graph.objects], involving)
        predicate_mask = _match_names([relation.predicate for relation in graph.relations], predicates)
        graph.relations = [
            relation
            for index, relation in enumerate(graph.relations)
            if predicate_mask[index]
            and (involved_mask[relation.subject] or involved_mask[relation.object])
            and _passes_threshold(relation.score, min_score)
        ][:top]
        return graph.subgraph(sorted(get_related_indices(graph.relations)))

    def to_text(self) -> str:
        """Return short English sentences in the order of the relations, with repeated ones counted."""
        from sgtool.text.captions import describe_graph

        return describe_graph(self)

    def to_json(self) -> str:
        """Return one line of JSON in the graph format, with its version and without a trailing newline."""
        fields = msgspec.json.encode(convert_to_builtins(self)).decode().removeprefix("{")
        return f'{{"version":{FORMAT_VERSION},{fields}'

    def to_dict(self) -> dict[str, Any]:
        """Return `to_json` as dicts, lists, strings and numbers. Unset fields are omitted."""
        return msgspec.json.decode(self.to_json())

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Validate a mapping in the graph format; the inverse of `to_dict`. Unknown keys are ignored.

        Raises:
            SgtoolError: A field is missing or invalid, or `version` is not supported.
        """
        if not isinstance(fields, Mapping):
            raise SgtoolError(
                f"fields={format_value(fields)} is not a dict; parse JSON with json.loads first"
            )
        if (version := fields.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise SgtoolError(
                f"the dict has format version {format_value(version)}, and this sgtool reads "
                f"{FORMAT_VERSION}; upgrade sgtool, or correct the version"
            )
        return cls._from_fields(dict(fields), "dict")

    def crop_objects(
        self, image: "StrPath | ImageSource | None" = None, *, padding: float = 0
    ) -> "list[Image.Image]":
        """Return one RGB image per object, in order, clipped to the image and at least 1 × 1 pixels.

        Args:
            image: A path, an encoded file, a PIL image or a uint8 array [H, W, 3]; a video's path gives the
                frame at `time`. Boxes are rescaled to a resized copy. By default, the graph's own `image`.
            padding: The margin on each side of a box, as a fraction of its width or height.

        Raises:
            SgtoolError: An object has no box, or the image is not found or does not fit the graph.
        """
        from sgtool.visualization.crops import crop_objects

        return crop_objects(self, image, padding)

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Return a network whose nodes are object indices and whose edge keys are relation indices.

        Every attribute is a number or a string, so GraphML can store it. Unset fields are omitted.
        """
        return build_network(convert_to_builtins(self))

    @classmethod
    def from_networkx(cls, network: "networkx.DiGraph") -> Self:
        """Convert a directed network; the inverse of `to_networkx`.

        A node's `label` defaults to its name, and an edge's `predicate` to its `label`.

        Raises:
            SgtoolError: The network is undirected, or an attribute is missing or has the wrong type.
        """
        return cls._from_fields(read_network(network), "networkx graph")

    def to_supervision(self, class_names: ClassNames | None = None) -> Any:
        """Return the objects as `supervision.Detections`, in order, so that the relations index them.

        `xyxy` is float32 [N, 4] in pixels and `data["class_name"]` holds the labels. `confidence` and
        `tracker_id` are set if every object has a score or an id.

        Args:
            class_names: The label of each `class_id`. By default, the graph's own labels in sorted order.

        Raises:
            SgtoolError: supervision is not installed, or an object has no box or no `class_id`.
        """
        return build_detections(convert_to_builtins(self), class_names)

    @classmethod
    def from_supervision(
        cls,
        detections: Any,
        class_names: ClassNames | None = None,
        *,
        image: str | None = None,
    ) -> Self:
        """Convert `supervision.Detections` to a graph without relations.

        Args:
            detections: Boxes [N, 4] in pixels, with optional confidences and track ids.
            class_names: The label of each `class_id`. By default, `detections.data["class_name"]` is used.
            image: The value of the graph's `image` field.

        Raises:
            SgtoolError: A detection has no class name, or its box is invalid.
        """
        objects = read_detections(detections, class_names)
        return cls._from_fields({"image": image, "objects": objects, "relations": []}, "detections")

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], source_name: str) -> Self:
        """Validate `fields`, which may hold NumPy or torch values. Errors name `source_name`."""
        try:
            return msgspec.convert(msgspec.to_builtins(fields, enc_hook=_encode_value), cls)
        except msgspec.ValidationError as error:
            raise SgtoolError(f"the {source_name} cannot become a scene graph: {error}") from None

    def _repr_svg_(self) -> str | None:
        """Return the notebook display: the graph, beside its image if that is found."""
        from sgtool.visualization.picture import render_notebook_svg

        return render_notebook_svg(self)


@lru_cache(maxsize=1 << 16)
def normalize_label(label: str) -> str:
    """Return the key by which labels are compared: NFKC, case-folded, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", label).split()).casefold()


def split_names(names: str | Iterable[str]) -> list[str]:
    """Return the non-blank names of an iterable or a comma-separated string, with whitespace collapsed."""
    parts = re.split("[,;，\n]", names) if isinstance(names, str) else names
    return [" ".join(words) for part in parts if (words := part.split())]


def normalize_labels(labels: str | Iterable[str]) -> set[str]:
    """Return the comparison keys of `labels`, an iterable or a comma-separated string."""
    return set(map(normalize_label, split_names(labels)))


def get_related_indices(relations: Iterable[Relation]) -> set[int]:
    """Return the indices of the objects that are the subject or the object of one of `relations`."""
    return {index for relation in relations for index in (relation.subject, relation.object)}


def convert_to_builtins(graph: SceneGraph) -> SceneGraph:
    """Replace NumPy and torch values by Python numbers. A graph without any is returned as it is."""
    try:
        msgspec.json.encode(graph)  # the fastest type check of every value
    except TypeError:
        return _convert_fields(
            graph,
            objects=list(map(_convert_fields, graph.objects)),
            relations=list(map(_convert_fields, graph.relations)),
        )
    return graph


def _convert_fields(struct: Any, **converted_fields: object) -> Any:
    """Copy `struct` with builtin values. `converted_fields` are taken as they are."""
    fields = {
        name: getattr(struct, name) for name in struct.__struct_fields__ if name not in converted_fields
    }
    fields = msgspec.to_builtins(fields, enc_hook=_encode_value)
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    return replace(struct, **fields, **converted_fields)


def _encode_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _match_names(names: list[str], allowed_names: str | Iterable[str] | None) -> list[bool]:
    """Return a mask of the `names` that are in `allowed_names`; None allows all."""
    allowed_keys = None if allowed_names is None else normalize_labels(allowed_names)
    return [allowed_keys is None or normalize_label(name) in allowed_keys for name in names]


def _passes_threshold(score: float | None, threshold: float | None) -> bool:
    return score is None or threshold is None or score >= threshold
