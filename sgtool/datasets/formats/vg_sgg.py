"""The `VG-SGG.h5` layout of VG150 (Xu et al., 2017), split and scaled as by Tang et al.'s loader."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from sgtool.datasets.annotations import BACKGROUND_RELATIONS, Annotations
from sgtool.datasets.formats.visual_genome import ImageData, list_image_directories
from sgtool.datasets.interface import DatasetFormat
from sgtool.datasets.parsing import list_files_by_name, look_up_id, require_sibling_file
from sgtool.errors import SgtoolError
from sgtool.io.text_files import read_json
from sgtool.structures.scene_graph import Relation, SceneGraph, SceneObject

if TYPE_CHECKING:  # format detection imports this module, and must not import NumPy
    from numpy import ndarray

NAME = "VG-SGG"

_SPLIT_CODES = {"train": 0, "val": 1, "test": 2}
_VG150_IMAGE_COUNT = 108_073
_VG150_VAL_IMAGE_COUNT = 5000
_CORRUPT_IMAGE_IDS = {"1592", "1722", "4616", "4617"}  # in image_data.json, but not in the h5 file
_BOX_SCALE = 1024  # the length of the longer image side in `boxes_1024`
_PIXEL_DECIMALS = 4
_BACKGROUND_ID = 0
_RANGE_KEYS = ("img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_ANNOTATION_KEYS = (*_RANGE_KEYS, "boxes_1024", "labels", "relationships", "predicates")

type _Arrays = dict[str, ndarray]


class _Dictionaries(msgspec.Struct):
    idx_to_label: dict[int, str]
    idx_to_predicate: dict[int, str]
    idx_to_attribute: dict[int, str] = msgspec.field(default_factory=dict)


class _GraphBuilder:
    """Builds the graph of one image from the file's concatenated arrays."""

    def __init__(self, arrays: _Arrays, dictionaries: _Dictionaries) -> None:
        import numpy as np

        self.background_count = 0
        self._dictionaries = dictionaries
        self._ranges = [arrays[key] for key in _RANGE_KEYS]  # each [images], inclusive
        self._labels = arrays["labels"].ravel()  # [objects]
        self._attributes = arrays.get("attributes", np.zeros((len(self._labels), 0), int))  # [objects, slots]
        self._pairs = arrays["relationships"].reshape(-1, 2)  # [relations, 2]
        self._predicates = arrays["predicates"].ravel()  # [relations]
        boxes = arrays["boxes_1024"].reshape(-1, 4)  # [objects, 4]: center and size
        sizes = abs(boxes[:, 2:])
        # The published loaders keep the corner in the file's dtype, which truncates VG150's half pixels.
        top_left = (boxes[:, :2] - sizes / 2).astype(boxes.dtype)
        self._boxes = np.hstack([top_left, top_left + sizes]).astype(float)  # [objects, 4]: corners

    def build_graph(self, image_index: int, image_data: ImageData) -> SceneGraph:
        image = f"{image_data.image_id}.jpg"
        first_box, last_box, first_relation, last_relation = (int(ends[image_index]) for ends in self._ranges)
        if last_box >= len(self._boxes) or last_relation >= len(self._pairs):
            raise ValueError(f"image {image!r}: indexes past the boxes or relations; copy the file again")
        long_side = max(image_data.width, image_data.height)
        return SceneGraph(
            image=image,
            width=image_data.width,
            height=image_data.height,
            objects=self._build_objects(slice(first_box, last_box + 1), long_side, image),
            relations=self._build_relations(slice(first_relation, last_relation + 1), first_box, image),
        )

    def _build_objects(self, rows: slice, long_side: int, image: str) -> list[SceneObject]:
        # The file's boxes include their last pixel.
        boxes = (self._boxes[rows] * long_side / _BOX_SCALE + (0, 0, 1, 1)).round(_PIXEL_DECIMALS)
        objects = []
        for label_id, box, attribute_ids in zip(
            self._labels[rows].tolist(), boxes.tolist(), self._attributes[rows].tolist(), strict=True
        ):
            label = look_up_id(self._dictionaries.idx_to_label, label_id, "label", image)
            attributes = tuple(
                look_up_id(self._dictionaries.idx_to_attribute, attribute_id, "attribute", image)
                for attribute_id in attribute_ids
                if attribute_id != _BACKGROUND_ID
            )
            objects.append(SceneObject(label, tuple(box), attributes=attributes))
        return objects

    def _build_relations(self, rows: slice, first_box: int, image: str) -> list[Relation]:
        relations = []
        for (subject_index, object_index), predicate_id in zip(
            (self._pairs[rows] - first_box).tolist(), self._predicates[rows].tolist(), strict=True
        ):
            if predicate_id == _BACKGROUND_ID:
                self.background_count += 1
            else:
                predicate = look_up_id(self._dictionaries.idx_to_predicate, predicate_id, "predicate", image)
                relations.append(Relation(subject_index, predicate, object_index))
        return relations


def find_splits(path: Path) -> dict[str, Path]:
    """Match an `.h5` file, or a directory with one whose name contains "sgg"."""
    if path.suffix.lower() == ".h5" and path.is_file():
        file = path
    elif files := [file for name, file in list_files_by_name(path, ".h5").items() if "sgg" in name]:
        file = _prefer_attributes(files)
    else:
        return {}
    split_codes, takes_val_from_train = _get_split_codes(_read_arrays(file))
    return {name: file for name, code in _SPLIT_CODES.items() if code in split_codes or takes_val_from_train}


def read(file: Path, split: str) -> Annotations:
    """Read the images of `split` that have a relation."""
    arrays = _read_arrays(file, *_ANNOTATION_KEYS)
    dictionaries = _read_dictionaries(file)
    images = _read_image_data(require_sibling_file(file, "image_data.json"), len(arrays["img_to_first_box"]))
    image_indices, empty_count = _select_images(arrays, split)
    builder = _GraphBuilder(arrays, dictionaries)
    graphs = [builder.build_graph(index, images[index]) for index in image_indices.tolist()]
    skipped = {
        "images without relations, as in the standard split": empty_count,
        BACKGROUND_RELATIONS: builder.background_count,
    }
    return Annotations(
        graphs,
        list_image_directories(file.parent),
        _list_names(dictionaries.idx_to_label),
        _list_names(dictionaries.idx_to_predicate),
        Counter(skipped),
    )


def _get_split_codes(arrays: _Arrays) -> tuple["ndarray", bool]:
    """Return each image's split code, and whether `val` is taken from `train`, as in VG150 itself."""
    if "split_rel" in arrays:  # SGG-Benchmark's split for relations; its `split` is for the detector
        return arrays["split_rel"], False
    codes = arrays["split"]
    return codes, len(codes) == _VG150_IMAGE_COUNT and _SPLIT_CODES["val"] not in codes


def _select_images(arrays: _Arrays, split: str) -> tuple["ndarray", int]:
    """Return the image indices of `split`, and the number of its images that have no relation."""
    codes, takes_val_from_train = _get_split_codes(arrays)
    is_part_of_train = takes_val_from_train and split != "test"
    in_split = codes == _SPLIT_CODES["train" if is_part_of_train else split]
    (indices,) = (in_split & (arrays["img_to_first_box"] >= 0) & (arrays["img_to_first_rel"] >= 0)).nonzero()
    empty_count = int(in_split.sum()) - len(indices)
    if not is_part_of_train:
        return indices, empty_count
    if split == "val":
        return indices[:_VG150_VAL_IMAGE_COUNT], 0
    return indices[_VG150_VAL_IMAGE_COUNT:], empty_count


def _read_image_data(file: Path, expected_count: int) -> list[ImageData]:
    images = read_json(file, list[ImageData])
    if len(images) == expected_count + len(_CORRUPT_IMAGE_IDS):
        images = [image for image in images if str(image.image_id) not in _CORRUPT_IMAGE_IDS]
    if len(images) != expected_count:
        raise SgtoolError(
            f"{file}: lists {len(images):,} images and the h5 file {expected_count:,}; "
            "use the one that the h5 file was built from"
        )
    return images


def _read_dictionaries(file: Path) -> _Dictionaries:
    candidates = [path for name, path in list_files_by_name(file.parent, ".json").items() if "dicts" in name]
    path = _prefer_attributes(candidates) if candidates else require_sibling_file(file, "VG-SGG-dicts.json")
    return read_json(path, _Dictionaries)


def _prefer_attributes(files: list[Path]) -> Path:
    return max(files, key=lambda file: "attri" in file.name.lower())


def _list_names(names_by_id: dict[int, str]) -> list[str]:
    return [name for class_id, name in sorted(names_by_id.items()) if class_id != _BACKGROUND_ID]


def _read_arrays(file: Path, *keys: str) -> _Arrays:
    """Read the split codes and `keys`. With the labels, also read the attributes if there are any."""
    import h5py

    try:
        with h5py.File(file) as content:
            keys = ("split_rel" if "split_rel" in content else "split", *keys)
            if missing_keys := [key for key in keys if key not in content]:
                raise SgtoolError(f"{file}: has no {missing_keys[0]!r}; give a file in the VG-SGG.h5 layout")
            if "labels" in keys and "attributes" in content and content["attributes"].ndim == 2:
                keys += ("attributes",)
            return {key: content[key][:] for key in keys}
    except OSError:
        raise SgtoolError(f"{file}: is truncated or not an HDF5 file; copy it again") from None


FORMAT = DatasetFormat(name=NAME, find_splits=find_splits, read=read, protocol="vg", detection_order=20)
