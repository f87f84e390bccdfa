"""Cross-validate the vrd model's recipe, from pixels, on those of VRD's training images that have a file.

    python benchmarks/held_out.py DATA [--detail N ...]

The relation head trains on the annotations without an image file. The detection head is adapted five times,
each time without a fifth of the images, on which it is then scored.
"""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path

import torch

import sgtool
from sgtool.inference.predictor import Model, ModelOptions
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.checkpoint import add_prefix, read_checkpoint
from sgtool.models.detectors import create_owl_vit_spec
from sgtool.models.detectors.factory import load_detection_head
from sgtool.models.postprocess import PostProcessOptions
from sgtool.models.weights import get_state_arrays
from sgtool.training.adaptation import adapt_head
from sgtool.training.data import prepare_data
from sgtool.training.mixture import load_mixture
from sgtool.training.settings import TrainingSettings

SETTINGS = TrainingSettings(validation=0)
FOLD_COUNT = 5
SELECTIONS = [PostProcessOptions(100, 0, 70), PostProcessOptions(10, 0, 1), PostProcessOptions()]


def fit_folds(data_directory, output_directory):
    """Yield each fold's checkpoint, and the (image path, graph) pairs that were held out of it."""
    dataset = sgtool.load_dataset(data_directory / "vrd", "train")
    data = prepare_data(load_mixture(dataset, None), SETTINGS)
    image_indices = [index for index, example in enumerate(data.training) if example.image_path]
    annotations = [graph for graph in data.training_graphs if not dataset.find_image(graph)]
    sgtool.train(
        dataclasses.replace(dataset, graphs=annotations), output_directory, settings={"validation": 0}
    )
    checkpoint = read_checkpoint(output_directory)

    unlabelled_paths = sorted((data_directory / "photos").iterdir())
    spec = create_owl_vit_spec(SETTINGS.detail, "cpu")
    for fold in range(FOLD_COUNT):
        test_indices, head = image_indices[fold::FOLD_COUNT], load_detection_head(checkpoint)
        examples = [example for index, example in enumerate(data.training) if index not in test_indices]
        adapt_head(head, spec, torch.device("cpu"), examples, unlabelled_paths)
        tensors = checkpoint.tensors | add_prefix("detector", get_state_arrays(head))
        test_images = [
            (data.training[index].image_path, data.training_graphs[index]) for index in test_indices
        ]
        yield dataclasses.replace(checkpoint, tensors=tensors), test_images


def score_folds(folds, detail):
    predictions, ground_truth, seconds = [], [], 0.0
    for checkpoint, test_images in folds:
        model = Model(checkpoint, ModelOptions(device="cpu", detail=detail), compiled=False)
        model(test_images[0][0])  # loads the networks
        start_time = time.perf_counter()
        requests = [ImageRequest(graph.image, path) for path, graph in test_images]
        predictions += model.predict_selections(requests, SELECTIONS)
        seconds += time.perf_counter() - start_time
        ground_truth += [graph for _, graph in test_images]

    unconstrained, constrained, default = zip(*predictions, strict=True)
    low, high = sgtool.bootstrap_interval(*sgtool.image_hits(unconstrained, ground_truth))
    relations_per_image = sum(len(graph.relations) for graph in default) / len(default)
    print(
        f"detail {detail}, {len(default)} images, {len(default) / seconds:.1f} per second: "
        f"R@50 {sgtool.recall(unconstrained, ground_truth):.1%} [{low:.1%}, {high:.1%}] and "
        f"R@100 {sgtool.recall(unconstrained, ground_truth, top=100):.1%} at k=70; "
        f"R@10 {sgtool.recall(constrained, ground_truth, top=10):.1%} at k=1, and "
        f"{sgtool.recall(default, ground_truth, top=10):.1%} for the default graph "
        f"({relations_per_image:.1f} relations)",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--detail", type=int, nargs="+", default=[SETTINGS.detail])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        folds = list(fit_folds(arguments.data, Path(directory)))
    for detail in arguments.detail:
        score_folds(folds, detail)


if __name__ == "__main__":
    main()
