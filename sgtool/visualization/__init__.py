"""Output of graphs: terminal tables, pictures, web pages, annotated video and export formats."""

from sgtool.visualization.output_paths import NAME_PLACEHOLDER, check_format, check_output_pattern
from sgtool.visualization.writer import write_graphs

__all__ = ["NAME_PLACEHOLDER", "check_format", "check_output_pattern", "write_graphs"]
