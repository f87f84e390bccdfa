import pytest

from tests.training.samples import BRIEF, read_json_lines


def test_tensorboard_receives_the_metrics_only_when_requested(cli, stacks, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("train", stacks, "-o", tmp_path / "plain", *BRIEF)
    assert not list(tmp_path.rglob("*tfevents*"))
    cli("train", stacks, "-o", tmp_path / "run", *BRIEF, "--set", "trackers=tensorboard")
    events = EventAccumulator(str(tmp_path / "run" / "last" / "sgtool")).Reload()
    expected = [
        record["losses"]["relations"] for record in read_json_lines(tmp_path / "run" / "metrics.jsonl")
    ]
    assert [event.value for event in events.Scalars("relations/loss/relations")] == pytest.approx(expected)


def test_unavailable_tracker_is_refused(cli, stacks, tmp_path):
    error = cli("train", stacks, "-o", tmp_path / "run", "--set", "trackers=tensorbored", status=1).err
    assert "not installed" in error and "tensorboard" in error
