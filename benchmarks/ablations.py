"""Train the variants of both papers, and print the tables of docs/ablations.md.

    python benchmarks/ablations.py DATA LARGE WIDE RUNS [STUDY ...]

LARGE has the described COCO images' graphs, from recipe/prepare_relations.py. WIDE has Flickr30k's captions.
RUNS stores the hits of each finished run, so the script can be interrupted and started again.
"""

import argparse
import dataclasses
import json
import re
import subprocess
import sys
import tempfile
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from msgspec.structs import replace

import sgtool
from sgtool.datasets.input_boxes import read_boxes
from sgtool.datasets.vocabulary import keep_most_frequent
from sgtool.inference.predictor import Model, ModelOptions
from sgtool.inference.preprocessing import ImageRequest
from sgtool.io.image_resolver import ImageIndex
from sgtool.models.checkpoint import read_checkpoint
from sgtool.models.postprocess import PostProcessOptions
from sgtool.runtime.cache import compute_fingerprint

LABEL_COUNT, PREDICATE_COUNT, TEST_IMAGE_COUNT = 100, 50, 179
LOGIT_ADJUSTMENTS = (0, 0.25, 0.5, 0.75, 1)

# A variant holds training settings, and optionally `preset`, `model`, `dataset` and `image_count`.
NARROW_MASKS = {"mask_channels": (16, 32, 64)}  # to fit a CPU
MASKS_ONLY = {"preset": "drnet", "cues": ("masks",), "backbone": None, "epochs": 4, **NARROW_MASKS}
MASKS_ONLY |= {"adapt_detector": False, "detections": False, "joint_labels": False}
FROZEN_DETECTOR = {"model": "default", "keep_relations": False, "adapt_detector": False, "epochs": 4}
TOKENS = {**FROZEN_DETECTOR, "image_count": 1000, "backbone": "tokens", "bins": 1}
DRNET = {**TOKENS, **NARROW_MASKS, "preset": "drnet"}
# In so few steps SGD leaves the visual module unused, so fusion could have no effect.
SFL = {**TOKENS, "preset": "sfl", "optimizer": "adamw", "learning_rate": 3e-3, "weight_decay": 0.2}
VGG = {**FROZEN_DETECTOR, "image_count": 500, "backbone_size": 224, "word_vectors": "captions.bin"}
INDEPENDENT = {"dependencies": "none"}

# The first variant of each study is the reference of its paired differences.
STUDIES = {
    "vrd": {
        "S+D+F": MASKS_ONLY,
        "S+D+F, softmax units": {**MASKS_ONLY, "predicate_feedback": False},
        "S+C+F": {**MASKS_ONLY, "dependencies": "crf"},
        "S+F": {**MASKS_ONLY, **INDEPENDENT},
        "S+D": {**MASKS_ONLY, "pair_filter": "none"},
        "frequency": {"preset": "frequency", "adapt_detector": False},
    },
    "drnet": {
        "A+S+D+F": DRNET,
        "A+S+C+F": {**DRNET, "dependencies": "crf"},
        "softmax units": {**DRNET, "predicate_feedback": False},
        "one-hot labels": {**DRNET, "joint_labels": False},
        "trained on annotations": {**DRNET, "detections": False},
        "A+S+F": {**DRNET, **INDEPENDENT},
        "S+F": {**DRNET, **INDEPENDENT, "cues": ("masks",)},
        "A+F": {**DRNET, **INDEPENDENT, "cues": ("appearance",)},
        "A+S+D": {**DRNET, "pair_filter": "none"},
        "1 unit": {**DRNET, "units": 1},
        "12 shared units": {**DRNET, "units": 12, "shared_units": True},
        "another seed": {**DRNET, "seed": 1},
    },
    **{
        study: {
            f"{'fusion' if fusion else 'no fusion'}, {loss}": SFL
            | {"fusion": fusion, "loss": loss, "label_noise": noise}
            for loss, fusion in product(("ce", "symmetric"), (False, True))
        }
        for study, noise in [("sfl", 0), ("noise", 0.2)]
    },
    "vgg": {
        "frequency": {**FROZEN_DETECTOR, "image_count": 500, "preset": "frequency"},
        "drnet": {**VGG, "preset": "drnet"},
        "sfl": {**VGG, "preset": "sfl"},
    },
}


@dataclasses.dataclass
class Ablations:
    data_directory: Path
    large_directory: Path
    wide_directory: Path
    runs_directory: Path

    @cached_property
    def described_splits(self):
        """The training and test split of the described COCO images, with the most frequent classes only."""
        dataset = sgtool.load_dataset(self.large_directory / "relations-described-coco.jsonl")
        keep_most_frequent(dataset, list(dataset.graphs), LABEL_COUNT, PREDICATE_COUNT)
        graphs = [
            replace(graph, objects=[replace(item, attributes=()) for item in graph.objects])
            for graph in sorted(dataset.graphs, key=lambda graph: compute_fingerprint(graph.image))
            if graph.relations
        ]
        parts = graphs[TEST_IMAGE_COUNT:], graphs[:TEST_IMAGE_COUNT]
        return [dataclasses.replace(dataset, graphs=part) for part in parts]

    def get_result(self, variant, score_model):
        """Return the arrays that `score_model` computes for the variant's model, training it if needed."""
        path = self.runs_directory / f"{compute_fingerprint(sorted(variant.items()))}.npz"
        if not path.exists():
            np.savez(path, **score_model(self.train_variant(variant)))
        return dict(np.load(path))

    def train_variant(self, variant):
        settings = {**variant, "validation": 0}
        keywords = {name: settings.pop(name, None) for name in ("preset", "model")}
        if image_count := settings.pop("image_count", None):
            split = self.described_splits[0]
            dataset = dataclasses.replace(split, graphs=split.graphs[:image_count])
        else:
            dataset = sgtool.load_dataset(self.data_directory / settings.pop("dataset", "vrd"), "train")
        if "word_vectors" in settings:
            settings["word_vectors"] = self.train_word_vectors(self.runs_directory / settings["word_vectors"])
        with tempfile.TemporaryDirectory() as directory:
            checkpoint = read_checkpoint(sgtool.train(dataset, directory, settings=settings, **keywords))
        return Model(checkpoint, ModelOptions(device="cpu"), compiled=False)

    def train_word_vectors(self, path):
        """Train fastText on Flickr30k's captions, in place of the Common Crawl vectors."""
        if not path.exists():
            lines = (self.wide_directory / "flickr-captions.jsonl").read_text().splitlines()
            captions = "\n".join(sentence for line in lines for sentence in json.loads(line)["sentences"])
            text_path = path.with_suffix(".txt")
            text_path.write_text(re.sub(r"\[/EN#\S+ |\]", "", captions).lower())
            # On one thread, fastText produces NaNs in a process that has done other work.
            model = "fasttext.train_unsupervised(sys.argv[1], epoch=3, bucket=100_000, thread=1, verbose=0)"
            code = f"import fasttext, sys; {model}.save_model(sys.argv[2])"
            subprocess.run([sys.executable, "-c", code, text_path, path], check=True)
        return path

    def score_on_vrd(self, model):
        graphs = sgtool.load_dataset(self.data_directory / "vrd", "test").graphs
        detections = ImageIndex(read_boxes(self.data_directory / "vrd-reference" / "lu2016-boxes.jsonl"))
        annotated = [ImageRequest(graph.image, None, graph, "predicate") for graph in graphs]
        detected = [ImageRequest(graph.image, None, detections.find_by_name(graph.image)) for graph in graphs]
        selections = {
            "k=1": PostProcessOptions(50, 0, 1),
            "p ≥ 0.05": PostProcessOptions(50, 0.05, None, False),
        }
        results = count_hits(model, annotated, graphs, selections)
        return results | count_hits(model, detected, graphs, {"k=70": PostProcessOptions(50, 0, None)})

    def score_on_described(self, model):
        dataset, results = self.described_splits[1], {}
        for task in ("predicate", "sgcls", "sgdet"):
            selections = {"k=1": PostProcessOptions(20, 0, 1)}
            if task == "sgdet":
                selections["k=50"] = PostProcessOptions(20, 0, None)
            requests = [
                ImageRequest(graph.image, dataset.find_image(graph), None if task == "sgdet" else graph, task)
                for graph in dataset
            ]
            results |= count_hits(model, requests, dataset.graphs, selections)
        return results

    def print_table(self, study):
        """Print each variant's recalls, with the interval of their paired difference from the first's."""
        score_model, reference = self.score_on_vrd if study == "vrd" else self.score_on_described, None
        for title, variant in STUDIES[study].items():
            result, cells = self.get_result(variant, score_model), []
            if reference is None:
                reference, (_, totals) = result, next(iter(result.values()))
                size = f"{np.count_nonzero(totals)} images, {totals.sum()} relations"
                print(f"\n| {study}, {size} | {' | '.join(result)} |")
            for metric, (hits, totals) in result.items():
                low, high = 100 * np.array(sgtool.bootstrap_interval(hits - reference[metric][0], totals))
                interval = "" if result is reference else f" [{low:+.1f}, {high:+.1f}]"
                cells.append(f"{100 * hits.sum() / totals.sum():.1f}{interval}")
            print(f"| {title} | {' | '.join(cells)} |", flush=True)

    def plot_mean_recall(self):
        """Plot recall against mean recall under logit adjustment."""

        def score_model(model):
            dataset = sgtool.load_dataset(self.data_directory / "vg-sample", "test")
            report = sgtool.evaluate(dataset, model=model, task="predcls", protocol="vg", per_pair=1, top=50)
            return {"point": 100 * np.array([report.results[0].recall.value, report.results[0].mean_recall])}

        variants = (
            {"dataset": "vg-sample", "epochs": 4, "logit_adjustment": value} for value in LOGIT_ADJUSTMENTS
        )
        points = np.array([self.get_result(variant, score_model)["point"] for variant in variants])
        figure = Figure(figsize=(5.5, 3.4), layout="constrained")
        axes = figure.subplots()
        axes.plot(*points.T, marker="o")
        for value, point in zip(LOGIT_ADJUSTMENTS, points, strict=True):
            axes.annotate(f"{value:g}", point, (5, 5), textcoords="offset points")
            print(f"logit_adjustment={value}: R@50 {point[0]:.1f}, mR@50 {point[1]:.1f}")
        axes.set(xlabel="R@50 (%)", ylabel="mR@50 (%)")
        axes.margins(0.1)
        figure.savefig(self.runs_directory / "mean-recall.png", dpi=120)


def count_hits(model, requests, ground_truth, selections):
    """Return [2, images], the hits and the totals, under each of the named `selections`."""
    task = requests[0].task
    predictions = zip(*model.predict_selections(requests, list(selections.values())), strict=True)
    return {
        f"{task} R@{selection.top}, {name}": sgtool.image_hits(graphs, ground_truth, task, top=selection.top)
        for (name, selection), graphs in zip(selections.items(), predictions, strict=True)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "large", "wide", "runs"):
        parser.add_argument(name, type=Path)
    study_names = [*STUDIES, "mean-recall"]
    parser.add_argument("studies", nargs="*", default=study_names, help=f"of {', '.join(study_names)}")
    arguments = parser.parse_args()
    arguments.runs.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    ablations = Ablations(arguments.data, arguments.large, arguments.wide, arguments.runs)
    for study in arguments.studies:
        if study == "mean-recall":
            ablations.plot_mean_recall()
        else:
            ablations.print_table(study)


if __name__ == "__main__":
    main()
