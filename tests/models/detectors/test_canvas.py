from hypothesis import given
from hypothesis import strategies as st

from sgtool.models.detectors.canvas import compute_tiles

sides = st.integers(1, 60_000)


@given(sides, sides)
def test_overlapping_tiles_cover_a_panorama(width, height):
    boxes = compute_tiles(width, height)
    assert (len(boxes) == 0) == (max(width, height) <= 2.25 * min(width, height))
    if len(boxes):
        assert 2 <= len(boxes) <= 6
        assert (*boxes[0, :2], *boxes[-1, 2:]) == (0, 0, width, height)
        assert (boxes[1:, :2] < boxes[:-1, 2:]).all()
