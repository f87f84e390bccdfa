"""Reproducibility, resuming, divergence, workers and several processes."""

import json
import os
import socket
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch

from sgtool.training import losses
from tests.training.samples import (
    BRIEF,
    CONVERGING,
    create_stack_graph,
    format_settings,
    have_equal_weights,
    load_weights,
    write_json_lines,
)


def test_seed_determines_the_weights_with_several_threads(cli, tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    graph = create_stack_graph(0)
    graph["objects"] *= 14
    graph["relations"] = [
        {"subject": subject, "predicate": ("on", "by")[target % 2], "object": target}
        for subject in range(20)
        for target in range(20, 42)
    ]
    dataset = write_json_lines(tmp_path / "crowd.jsonl", [graph])
    for name in ("first", "second"):
        cli("train", dataset, "-o", tmp_path / name, *format_settings(epochs=1, min_steps=20, validation=0))
    assert have_equal_weights(tmp_path / "first", tmp_path / "second")


def test_nan_stops_the_run_and_keeps_the_last_finite_epoch(cli, stacks, tmp_path, monkeypatch):
    output = tmp_path / "run"

    def diverge_after_first_epoch(log_likelihoods):
        return -log_likelihoods * (float("nan") if (output / "metrics.jsonl").exists() else 1)

    monkeypatch.setattr(losses, "compute_cross_entropy", diverge_after_first_epoch)
    assert "NaN or infinite in epoch 2" in cli("train", stacks, "-o", output, *BRIEF, status=1).err
    assert all(np.isfinite(array).all() for array in load_weights(output / "last").values())


def test_resume_after_a_kill_matches_an_uninterrupted_run(cli, stacks, tmp_path):
    settings = format_settings(width=32, epochs=8, min_steps=120)
    expected, killed = tmp_path / "uninterrupted", tmp_path / "killed"
    cli("train", stacks, "-o", expected, *settings)
    process = subprocess.Popen([sys.executable, "-m", "sgtool", "train", stacks, "-o", killed, *settings])
    while not (killed / "last" / "relations.resume").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()

    assert "is unfinished" in cli("eval", stacks, "--model", killed, status=1).err
    assert "other settings" in cli("train", stacks, "-o", killed, "--resume", *BRIEF, status=1).err
    log = cli("train", stacks, "-o", killed, "--resume", *settings).err
    assert "epoch 1/8" not in log and "epoch 8/8" in log
    assert have_equal_weights(expected, killed) and have_equal_weights(expected / "last", killed / "last")


def test_two_processes_train_under_torchrun(stacks, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    process = subprocess.run(
        [
            sys.executable,
            "-m",
            *launcher,
            "-m",
            "sgtool",
            "train",
            stacks,
            "-o",
            tmp_path / "run",
            *CONVERGING,
        ],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-3000:]
    assert json.loads((tmp_path / "run" / "config.json").read_text())["training"]["processes"] == 2
    assert process.stderr.count("epoch 4/4") == 1 and "validation R@50 100.0" in process.stderr


def test_workers_build_the_same_batches_from_images(cli, colors, tiny_model, tmp_path):
    for worker_count in (0, 2):
        settings = format_settings(workers=worker_count, keep_relations=False, head_epochs=1)
        output = tmp_path / str(worker_count)
        cli("train", colors, "-o", output, "--model", tiny_model, "--preset", "wide", *BRIEF, *settings)
    assert have_equal_weights(tmp_path / "0", tmp_path / "2")
