"""Errors and warnings about one source of graphs. Reports get shared, so they contain no absolute paths."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sgtool.errors import SgtoolError, format_names
from sgtool.structures.scene_graph import normalize_label
from sgtool.utils.files import StrPath
from sgtool.visualization.public_names import get_public_names


@dataclass(frozen=True)
class MessageContext:
    """Prefixes messages with their source.

    Attributes:
        source: Names the source in errors, with its full path.
        display_name: Names it in the report.
        warnings: The report's list, which `warn` appends to.
    """

    source: str
    display_name: str
    warnings: list[str]

    def warn(self, message: str) -> None:
        """Add a warning to the report."""
        self.warnings.append(f"{self.display_name}: {message}")

    def create_error(self, message: str) -> SgtoolError:
        """Return the error to raise."""
        return SgtoolError(f"{self.source}: {message}")


def shorten_path(path: StrPath) -> str:
    """Reduce a path to its last component, unless it is relative and stays inside the working directory."""
    text = str(Path(path).resolve() if Path(path).name == ".." else Path(path))
    return get_public_names([text])[text]


def format_image_names(images: Iterable[str | None], limit: int = 1) -> str:
    """Quote the first `limit` images by their shortened paths, and count the others."""
    paths = [image or "" for image in images]
    names = get_public_names(paths)
    return format_names([names[path] for path in paths], limit)


def find_unknown_names(names: Iterable[str], vocabulary: Iterable[str]) -> list[str]:
    """Return the sorted `names` that `vocabulary` lacks, ignoring letter case and spacing."""
    known = set(map(normalize_label, vocabulary))
    return sorted(name for name in names if normalize_label(name) not in known)
