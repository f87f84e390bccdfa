"""Interrupted, concurrent and overwriting runs lose no model."""

import shutil

import pytest

import sgtool
from sgtool.training import loop, run_directory
from tests.training.samples import BRIEF, format_settings, have_equal_weights, read_json_lines


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Run a command, and abort it when it reaches `name` in `module`."""

    def run_until(module, name, *arguments):
        def abort(*_):
            raise sgtool.SgtoolError("interrupted")

        with monkeypatch.context() as patch:
            patch.setattr(module, name, abort)
            assert "interrupted" in cli(*arguments, status=1).err

    return run_until


AFTER_FIRST_EPOCH = (loop, "format_record")
DURING_COMMIT = (run_directory, "write_config")


def test_overwrite_keeps_the_old_model_until_the_new_one_is_complete(cli, interrupt, stacks, tmp_path):
    output, backup = tmp_path / "run", tmp_path / "backup"
    cli("train", stacks, "-o", output, *BRIEF)
    shutil.copytree(output, backup)
    assert "already holds a run" in cli("train", stacks, "-o", output, status=1).err

    command = ("train", stacks, "-o", output, *BRIEF, *format_settings(seed=1, epochs=3))
    interrupt(*AFTER_FIRST_EPOCH, *command, "--overwrite")
    for name in ("config.json", "model.safetensors", "metrics.jsonl", "curves.png", "README.md"):
        assert (output / name).read_bytes() == (backup / name).read_bytes()
    assert "unfinished" in cli("eval", stacks, "--model", output, "--task", "predcls").err

    cli(*command, "--resume")
    assert not have_equal_weights(output, backup)
    assert len(read_json_lines(output / "metrics.jsonl")) == 3
    assert "unfinished" not in cli("eval", stacks, "--model", output, "--task", "predcls").err


@pytest.mark.parametrize("moment", [AFTER_FIRST_EPOCH, DURING_COMMIT], ids=["training", "commit"])
def test_every_command_refuses_an_unfinished_run(cli, interrupt, stacks, coffee, tmp_path, moment):
    output = tmp_path / "run"
    interrupt(*moment, "train", stacks, "-o", output, *BRIEF)
    for command in [
        ("eval", stacks),
        ("detect", coffee),
        ("export", "-o", tmp_path / "model.onnx"),
        ("train", stacks, "-o", tmp_path / "other"),
    ]:
        error = cli(*command, "--model", output, status=1).err
        assert "unfinished" in error and "--resume" in error
    assert "unfinished" in cli("eval", stacks, "--model", output / "last", "--task", "predcls").err

    cli("train", stacks, "-o", output, *BRIEF, "--resume")
    assert set(sgtool.load_model(output).predicates) == {"beside", "stacked on"}


def test_second_run_in_one_directory_is_refused(cli, stacks, tmp_path, monkeypatch):
    output, errors, format_record = tmp_path / "run", [], loop.format_record

    def start_second_run(record):
        for keywords in ({}, {"overwrite": True}, {"resume": True}):
            with pytest.raises(sgtool.SgtoolError, match="another training run is writing") as error:
                sgtool.train(stacks, output, preset="frequency", **keywords)
            errors.append(error)
        return format_record(record)

    monkeypatch.setattr(loop, "format_record", start_second_run)
    cli("train", stacks, "-o", output, *BRIEF)
    assert len(errors) == 6
    assert sorted(path.name for path in output.iterdir()) == [
        "README.md",
        "config.json",
        "curves.png",
        "last",
        "metrics.jsonl",
        "model.safetensors",
    ]


def test_resume_refuses_a_model_without_resume_state(cli, stacks, tmp_path):
    output = tmp_path / "run"
    cli("train", stacks, "-o", output, "--preset", "frequency")
    shutil.rmtree(output / "last")
    assert "no run to resume" in cli("train", stacks, "-o", output, "--resume", status=1).err


def test_readme_of_another_author_is_never_replaced(cli, stacks, tmp_path):
    (tmp_path / "README.md").write_text("My notes")
    assert "was not written by sgtool" in cli("train", stacks, "-o", tmp_path, "--overwrite", status=1).err
    assert (tmp_path / "README.md").read_text() == "My notes"


def test_file_as_output_is_refused(cli, stacks):
    assert "is a file" in cli("train", stacks, "-o", stacks, status=1).err
