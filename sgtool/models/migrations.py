"""Upgrades the tensors of older checkpoint formats. Config fields need no migration: see `config.py`.

Module attributes are checkpoint keys. After renaming one, increment FORMAT_VERSION and add an entry here.
"""

from collections.abc import Mapping

import numpy as np

from sgtool.models.config import FORMAT_VERSION

# For each format, the keys or key prefixes that the next format renamed.
_RENAMED_KEYS = {
    1: {
        "detector.company": "detector.cooccurrence",
        "detector.clue_weights": "detector.cue_weights",
        "detector.look_weights": "detector.embedding_weights",
    },
    2: {
        "detector.usual_box": "detector.box_mean",
        "detector.cue_weights": "detector.feature_weights",
        "detector.shared": "detector.class_agnostic",
        "detector.own": "detector.per_class",
        "detector.own_gain": "detector.per_class_gain",
        "relations.label_words": "relations.label_embeddings",
        "relations.predicate_words": "relations.predicate_embeddings",
        "relations.pair_features.from_masks": "relations.pair_features.mask_projection",
        "relations.pair_features.fuse": "relations.pair_features.input_fusion",
        "relations.pair_features.fuse_again": "relations.pair_features.output_fusion",
        "relations.calibration.line": "relations.calibration.affine",
        "relations.calibration.floor": "relations.calibration.min_support",
    },
}


def migrate_tensors(tensors: Mapping[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """Return `tensors`, which were saved in format `version`, under the keys of the current format."""
    for source_version in range(version, FORMAT_VERSION):
        tensors = {_rename_key(key, _RENAMED_KEYS[source_version]): array for key, array in tensors.items()}
    return dict(tensors)


def _rename_key(key: str, renamed_keys: Mapping[str, str]) -> str:
    for old_name, new_name in renamed_keys.items():
        if f"{key}.".startswith(f"{old_name}."):
            return new_name + key.removeprefix(old_name)
    return key
