"""Compares the graphs, CPU time and peak memory of this checkout with another's, on the same weights.

    python benchmarks/agreement.py OTHER_CHECKOUT IMAGES [--count 200] [--model NAME ...] [-- DETECT_OPTIONS]

Both run the other checkout's bundled models. Each runs once on one image first, to fill its cache.
"""

import argparse
import json
import sys
from contextlib import chdir
from pathlib import Path

from processes import measure

CHECKOUT = Path(__file__).resolve().parent.parent


def run_detect(checkout, paths, options):
    with chdir(checkout):  # `python -m` imports from the working directory first
        measure("-m", "sgtool", "detect", paths[0], *options)
        measurement = measure("-m", "sgtool", "detect", *paths, *options)
    print(f"  {checkout}: {measurement}", flush=True)
    return [json.loads(line) for line in measurement.output.splitlines()]


def get_structure(graph):
    """Return the labels and the relations, in order and without scores."""
    relations = [(each["subject"], each["predicate"], each["object"]) for each in graph["relations"]]
    return [node["label"] for node in graph["objects"]], relations


def get_scores(graph):
    return [each["score"] for each in graph["objects"] + graph["relations"]]


def get_coordinates(graph):
    return [value for node in graph["objects"] for value in node["box"]]


def compute_max_difference(graph_pairs, get_values):
    differences = (
        abs(actual - expected)
        for pair in graph_pairs
        for actual, expected in zip(*map(get_values, pair), strict=True)
    )
    return max(differences, default=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("images", type=Path, help="a directory of images")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--model", nargs="*", default=["default", "vrd"])
    separator = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments, detect_options = parser.parse_args(sys.argv[1:separator]), sys.argv[separator + 1 :]
    other_checkout = arguments.other_checkout.resolve()
    paths = sorted(arguments.images.resolve().iterdir())[: arguments.count]

    for name in arguments.model:
        print(name)
        options = ["--model", other_checkout / "weights" / name, *detect_options]
        actual, expected = (run_detect(checkout, paths, options) for checkout in (CHECKOUT, other_checkout))
        equal_pairs = []
        for pair in zip(actual, expected, strict=True):
            if get_structure(pair[0]) == get_structure(pair[1]):
                equal_pairs.append(pair)
            else:
                print(f"  differs: {pair[0]['image']}")
        print(
            f"  {len(equal_pairs)} of {len(paths)} graphs have the same objects and relations; their "
            f"scores differ by at most {compute_max_difference(equal_pairs, get_scores):.4f} and boxes by "
            f"{compute_max_difference(equal_pairs, get_coordinates):.1f} pixels"
        )


if __name__ == "__main__":
    main()
