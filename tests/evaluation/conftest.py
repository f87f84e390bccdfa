import json

import pytest


@pytest.fixture
def score(cli, save, tmp_path):
    """Write a dataset and a file of predictions, and run `eval` on them."""

    def run_eval(ground_truth, predictions, *options, train=None, status=0):
        save("set/test.jsonl", *ground_truth)
        if train:
            save("set/train.jsonl", *train)
        file = save("predicted.jsonl", *predictions)
        return cli("eval", tmp_path / "set", "--predictions", file, *options, status=status)

    return run_eval


@pytest.fixture
def get_report(cli):
    """Run `eval --json`, and return the parsed report."""
    return lambda *arguments: json.loads(cli("eval", *arguments, "--json").out)


@pytest.fixture
def get_error(cli):
    """Run an `eval` that must fail with one line and no output, and return that line."""

    def run_eval(*arguments):
        completed = cli("eval", *arguments, status=1)
        assert completed.err.count("\n") == 1 and not completed.out
        return completed.err

    return run_eval
