"""The font and the colors of all drawings. Colors are "#rrggbb" strings."""

from sgtool.structures.marks import Mark
from sgtool.structures.scene_graph import SceneGraph

FONT_FAMILY = "Helvetica,Arial,Liberation Sans,DejaVu Sans,sans-serif"
TEXT_COLOR = "#1f2933"
MUTED_COLOR = "#6b7480"
MARK_COLORS: dict[Mark, str] = {"correct": "#13803f", "wrong": "#d1242f", "missed": MUTED_COLOR}

# The opacity of an object's color over white.
NODE_FILL_OPACITY = 0.16
BOX_LABEL_FILL_OPACITY = 0.25

_PALETTE = (
    "#2f7de1", "#f07f13", "#17a673", "#e0457b", "#8e5bd9", "#d9a800",
    "#12a8c4", "#a5673f", "#7cb518", "#cf4fd1", "#4b55b8", "#e8503a",
)  # fmt: skip


def get_palette_color(index: int) -> str:
    """Return the color for `index`; the palette repeats after twelve."""
    return _PALETTE[index % len(_PALETTE)]


def get_object_colors(graph: SceneGraph) -> list[str]:
    """Return a color per object, chosen by its track id if it has one and otherwise by its index."""
    return [
        get_palette_color(index if scene_object.id is None else scene_object.id)
        for index, scene_object in enumerate(graph.objects)
    ]


def blend_with_white(color: str, opacity: float = NODE_FILL_OPACITY) -> str:
    """Return `color` composited over white with `opacity` in [0, 1]."""
    channels = bytes.fromhex(color.removeprefix("#"))
    return "#" + bytes(round(255 - (255 - channel) * opacity) for channel in channels).hex()
