"""Compare the tabu search with the integer program, on VRD's test annotations and the `vrd` model's graphs.

    python benchmarks/similarity.py DATA

The targets: the tabu search finds the optimum for 99% of the images and is 10 times as fast.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean

from sgtool import compare, load_dataset, load_model
from sgtool.datasets.input_boxes import read_boxes
from sgtool.inference.preprocessing import ImageRequest
from sgtool.io.image_resolver import ImageIndex
from sgtool.matching.features import FeatureSet
from sgtool.matching.integer_program import solve_integer_program
from sgtool.matching.problem import MappingProblem, iter_feature_matches
from sgtool.models.postprocess import PostProcessOptions
from sgtool.structures.scene_graph import get_related_indices

TIME_LIMIT = 600  # seconds


def compute_optimum(graph_a, graph_b):
    """Return the similarity that the integer program finds alone."""
    a, b = FeatureSet.from_graph(graph_a), FeatureSet.from_graph(graph_b)
    candidates = [range(b.object_count)] * a.object_count
    problem = MappingProblem(iter_feature_matches(a, b, candidates), split_cost=1.0)
    score = problem.compute_score(solve_integer_program(problem, TIME_LIMIT))
    return score / (len(a) + len(b)) if a or b else 1.0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    ground_truth = load_dataset(data_directory / "vrd", "test").graphs
    boxes = ImageIndex(read_boxes(data_directory / "vrd-reference" / "lu2016-boxes.jsonl"))
    requests = (ImageRequest(graph.image, None, boxes.find_by_name(graph.image)) for graph in ground_truth)
    predictions = load_model("vrd").predict(requests, PostProcessOptions())
    pairs = [
        (predicted.subgraph(sorted(get_related_indices(predicted.relations))), expected)
        for predicted, expected in zip(predictions, ground_truth, strict=True)
    ]

    solvers = {
        "integer program": compute_optimum,
        "tabu search": lambda a, b: compare(a, b, time_limit=0).value,
        "default": lambda a, b: compare(a, b).value,
    }
    relation_count = fmean(len(predicted.relations) for predicted, _ in pairs)
    print(f"{len(pairs):,} images, {relation_count:.1f} predicted relations each")
    values, seconds = {}, {}
    for name, solve in solvers.items():
        start = time.process_time()
        values[name] = [solve(*pair) for pair in pairs]
        seconds[name] = time.process_time() - start
        optimal_fraction = fmean(
            value == optimum for value, optimum in zip(values[name], values["integer program"], strict=True)
        )
        print(
            f"{name:15}  {seconds[name]:6.2f} s  {seconds['integer program'] / seconds[name]:4.1f}x as fast  "
            f"optimum on {optimal_fraction:.1%}  mean similarity {fmean(values[name]):.4f}"
        )


if __name__ == "__main__":
    main()
