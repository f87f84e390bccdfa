"""The README.md of a trained model, in the Hugging Face Hub's model card format."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from sgtool import __version__
from sgtool.errors import format_names
from sgtool.models.config import FASTER_RCNN, OWL_VIT, ModelConfig
from sgtool.models.model_card import extract_terms

_GENERATOR_COMMENT = "<!-- Written by sgtool train, which replaces this file with the model. -->"
_FRONT_MATTER = re.compile(r"\A---\n(.*?)\n---\n", re.S)
_LICENSE_KEYS = ("license", "license_name", "license_link")
_MAX_LISTED_NAMES = 20


def is_generated_model_card(path: Path) -> bool:
    """Return whether `create_model_card` wrote the file at `path`."""
    return path.is_file() and _GENERATOR_COMMENT.encode() in path.read_bytes()


def create_model_card(
    config: ModelConfig,
    summary: str | None,
    dataset_descriptions: Sequence[str],
    base_name: str | None = None,
    base_card: str = "",
) -> str:
    """Return the card of a trained model. It contains no local path.

    Args:
        config: The model's config, with its training provenance.
        summary: The comparison with the base model, if any.
        dataset_descriptions: One line per training dataset.
        base_name: The name of the model that training started from, if any.
        base_card: That model's card. Its license fields and its terms carry over.
    """
    metadata = {
        "library_name": "sgtool",
        "pipeline_tag": "object-detection",
        "tags": ["scene-graph-generation"],
        **_get_license_fields(base_card),
    }
    vocabularies = {"labels": config.labels, "predicates": config.predicates, "attributes": config.attributes}
    blocks = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        f"{_GENERATOR_COMMENT}\n# A scene graph model",
        f"Trained with sgtool {__version__}. `sgtool detect photo.jpg --model DIRECTORY` runs it.",
        f"```sh\n{config.training['command']}\n```",
        "\n".join(
            f"- {len(names):,} {kind}: {format_names(names, _MAX_LISTED_NAMES)}"
            for kind, names in vocabularies.items()
            if names
        ),
        *(
            f"`{new_name}` replaces the base model's label `{old_name}`."
            for old_name, new_name in config.training.get("replaced_labels", {}).items()
        ),
        *([f"Against the base model: {summary}."] if summary else []),
        "## Data and terms",
        "The weights are bound by the terms of these training datasets and pretrained parts:",
        "\n".join(f"- {line}" for line in (*dataset_descriptions, *_list_pretrained_parts(config))),
    ]
    if base_name and (terms := extract_terms(base_card)):
        blocks += [f"They derive from the model `{base_name}`, whose terms apply as well:", _quote(terms)]
    elif base_name:
        blocks.append(f"They derive from the model `{base_name}`, whose terms apply as well.")
    return "\n\n".join(blocks) + "\n"


def _get_license_fields(card: str) -> dict[str, Any]:
    match = _FRONT_MATTER.match(card)
    try:
        metadata = yaml.safe_load(match[1]) if match else None
    except yaml.YAMLError:
        return {}
    if not isinstance(metadata, Mapping):
        return {}
    return {key: metadata[key] for key in _LICENSE_KEYS if key in metadata}


def _list_pretrained_parts(config: ModelConfig) -> list[str]:
    settings = config.training["settings"]
    parts = {
        "text encoder": f"{OWL_VIT} (Apache 2.0)",
        "detector": settings["rcnn_backbone"] if config.detector == FASTER_RCNN else settings["detector"],
        "backbone": config.relations.timm_backbone,
        "teacher": settings["teacher"],
        "word vectors": settings["word_vectors"],
    }
    return [f"{role}: {name}" for role, name in parts.items() if name]


def _quote(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())
