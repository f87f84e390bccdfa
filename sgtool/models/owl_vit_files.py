"""Downloads and verifies OWL-ViT's published files."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import safetensors

from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import WEIGHTS_FILENAME
from sgtool.models.config import OWL_VIT, OWL_VIT_REVISION
from sgtool.runtime.cache import compute_file_fingerprint, get_or_create_entry
from sgtool.runtime.hub import download_files

_FILENAMES = ("config.json", "tokenizer_config.json", "vocab.json", "merges.txt", WEIGHTS_FILENAME)
_TENSOR_DIGEST = b"24f69d9c3781ea9ae407c64591f518eb185b4270c2102fa4499f03a701a44a95"

logger = logging.getLogger("sgtool")


def download_owl_vit() -> Path:
    """Return the directory of OWL-ViT's files, downloading them on first use and if they are damaged.

    Raises:
        SgtoolError: The download failed, or the weights are still damaged after it.
    """
    for force_download in (False, True):
        directory = download_files(OWL_VIT, _FILENAMES, OWL_VIT_REVISION, force_download)
        if contains_owl_vit(directory):
            return directory
        logger.warning("%s: is damaged", directory / WEIGHTS_FILENAME)
    raise SgtoolError(
        f"{directory / WEIGHTS_FILENAME}: fails its checksum after a new download; check the proxy or mirror"
    )


def contains_owl_vit(directory: Path) -> bool:
    """Whether `directory` holds the published tensors, however they were saved. The result is cached."""
    path = directory / WEIGHTS_FILENAME
    if not path.is_file():
        return False
    digest = get_or_create_entry(f"digests/{compute_file_fingerprint(path)}", lambda: _hash_tensors(path))
    return digest == _TENSOR_DIGEST


def _hash_tensors(path: Path) -> bytes:
    digest = hashlib.sha256()
    # A file that is damaged, or in a dtype that NumPy lacks, just gets a different digest.
    with suppress(safetensors.SafetensorError, TypeError), safetensors.safe_open(path, "numpy") as file:
        for key in sorted(file.keys()):
            if not key.endswith("position_ids"):  # newer releases of transformers do not save these
                digest.update(file.get_tensor(key).tobytes())
    return digest.hexdigest().encode()
