"""Reading a model directory's README.md."""

import re
from pathlib import Path

from sgtool.io.text_files import read_text

MODEL_CARD_FILENAME = "README.md"

_TERMS_SECTION = re.compile(r"^## [^\n]*\b(?:terms|licen[sc]e)\b[^\n]*\n(.*?)(?=^## |\Z)", re.I | re.M | re.S)
_CODE_BLOCK = re.compile(r"^```.*?^```\n?", re.M | re.S)


def read_model_card(model_directory: Path) -> str:
    """Return the text of a model's card, or an empty string if it has none."""
    path = model_directory / MODEL_CARD_FILENAME
    return read_text(path).replace("\r\n", "\n") if path.is_file() else ""


def extract_terms(card: str) -> str:
    """Return the sections of `card` whose heading names terms or a license, without their code blocks."""
    return _CODE_BLOCK.sub("", "\n".join(_TERMS_SECTION.findall(card))).strip()
