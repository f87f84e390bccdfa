"""fastText vectors for class names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sgtool.errors import SgtoolError, format_names, import_extra
from sgtool.io.text_files import open_text
from sgtool.runtime.hub import download_files
from sgtool.structures.scene_graph import normalize_label

_HUB_FILENAME = "model.bin"


def load_fasttext_vectors(source: str, names: Sequence[str]) -> np.ndarray:
    """Return float32 [names, size]: for each name, the mean of its words' unit vectors.

    Args:
        source: A `.vec` file, a `.bin` file, or a hub repository with a `model.bin`.
        names: Class names of one or more words.

    Raises:
        SgtoolError: `source` cannot be read, or has no vector for any word of a name.
    """
    phrases = [normalize_label(name).replace("_", " ").split() for name in names]
    words = {word for phrase in phrases for word in phrase}
    if source.lower().endswith(".vec"):
        vectors = _read_text_vectors(Path(source), words)
    else:
        vectors = _read_binary_vectors(source, words)
    missing_names = [name for name, phrase in zip(names, phrases, strict=True) if not vectors.keys() & phrase]
    if missing_names:
        raise SgtoolError(
            f"{source}: has no vector for {format_names(missing_names)}; "
            "use a .bin file, which composes any word from its character n-grams"
        )
    unit_vectors = {word: vector / max(np.linalg.norm(vector), 1e-9) for word, vector in vectors.items()}
    return np.array(
        [np.mean([unit_vectors[word] for word in phrase if word in vectors], axis=0) for phrase in phrases],
        np.float32,
    )


def _read_binary_vectors(source: str, words: set[str]) -> dict[str, np.ndarray]:
    fasttext = import_extra("fasttext", "fasttext")
    path = (
        source if source.lower().endswith(".bin") else download_files(source, [_HUB_FILENAME]) / _HUB_FILENAME
    )
    try:
        model = fasttext.load_model(str(path))
    except (ValueError, MemoryError):
        raise SgtoolError(f"{path}: is missing or not a fastText model; give a .bin or .vec file") from None
    return {word: model.get_word_vector(word) for word in words}


def _read_text_vectors(path: Path, words: set[str]) -> dict[str, np.ndarray]:
    """Stream the file, which may have millions of lines. A lower-case entry overrides other spellings."""
    vectors: dict[str, np.ndarray] = {}
    vector_size = None
    with open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            word, *remainder = line.split(maxsplit=1) or [""]
            key = word.casefold()
            if word not in words and (key not in words or key in vectors):
                continue
            values = "".join(remainder).split()
            if line_number == 1 and len(values) == 1:  # the header: a word count and the vector size
                continue
            vector_size = vector_size or len(values)
            try:
                vectors[key] = np.asarray_chkfinite(values, np.float32).reshape(vector_size or 1)
            except ValueError:
                raise SgtoolError(
                    f"{path}, line {line_number}: is not a word and {vector_size} numbers; "
                    "copy the file again"
                ) from None
    return vectors
