"""The result of reading one split of a dataset."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from sgtool.errors import SgtoolError
from sgtool.structures.scene_graph import SceneGraph

SINGLE_SPLIT = "all"  # the split name of a dataset that is not split

# Keys of `Annotations.skipped` that several formats use.
BACKGROUND_RELATIONS = "relations of the background class"
CROWD_REGIONS = "crowd regions"
MISSING_IMAGES = "images that the split lists but the dataset lacks"


class EmptySplitError(SgtoolError):
    """A split is in a valid format but contains nothing to load."""


class Numbering(Enum):
    """Where the category ids come from, which determines whether a results list is known to use them."""

    EXPLICIT = auto()  # the user wrote each id
    POSITIONAL = auto()  # the index in a list of names; results may start at 1 instead
    DATASET = auto()  # a dataset or a built-in table; Ultralytics' results ignore these


@dataclass
class CocoIds:
    """The names of the image ids and category ids by which a detector's results refer to them."""

    images: dict[int | str, str]
    categories: dict[int, str]
    numbering: Numbering = field(default=Numbering.DATASET, compare=False)


@dataclass
class Annotations:
    """One split, as a format's `read` function returns it.

    Attributes:
        graphs: One graph per image. `width` and `height` may be None.
        image_directories: Where each graph's `image` is searched. Entries need not exist.
        labels: The object classes that the dataset declares, in order. Those in `graphs` are added.
        predicates: The same for predicates.
        skipped: The count of omitted records per description, which `convert` and `eval` report.
        coco_ids: The dataset's own ids, if a detector's results can refer to them.
        has_normalized_boxes: Whether the boxes of graphs without a size are in 0..1 instead of pixels.
        missing_image_count: The number of images that the split's own list names but the dataset lacks.
        listed_image_count: The length of that list, or 0 if there is none.
    """

    graphs: list[SceneGraph]
    image_directories: list[Path] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    predicates: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    coco_ids: CocoIds | None = None
    has_normalized_boxes: bool = False
    missing_image_count: int = 0
    listed_image_count: int = 0
