"""Calibrate a model's scores as probabilities, and write the result into the model.

    python recipe/calibrate.py MODEL DATA LARGE WIDE

Object logits get one scale and one bias, fitted on COCO's validation boxes. Relation scores get a logistic
regression, fitted on judged.jsonl.xz: model-judged statements, whose score is 1 if true and else 0.
"""

import argparse
import dataclasses
import lzma
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import torch
from annotations import read_annotated_boxes
from image_index import RECIPE_DIRECTORY, list_images
from scipy import optimize, special
from scoring import match_coco_objects, normalize_boxes

import sgtool
from sgtool.inference.predictor import Model, ModelOptions
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.assembly import choose_pair_counts
from sgtool.models.checkpoint import add_prefix, read_checkpoint, write_checkpoint
from sgtool.models.relation_heads.calibration import Calibration, CalibrationInputs, compute_support
from sgtool.models.weights import get_state_arrays, to_tensors
from sgtool.runtime.devices import resolve_device
from sgtool.structures.boxes import compute_iou
from sgtool.training.feature_cache import FeatureCache

VALIDATION_IMAGE_COUNT = 300
MIN_OBJECT_SCORE, MIN_STATEMENT_IOU = 0.15, 0.6
FOLD_COUNT = 4


def update_tensors(checkpoint, tensors):
    return dataclasses.replace(checkpoint, tensors=checkpoint.tensors | tensors)


def calibrate_objects(checkpoint, images, annotations, coco_labels):
    """Return `checkpoint` with its classifier's logits scaled and shifted."""
    model = Model(checkpoint, ModelOptions(), compiled=False)
    graphs = sgtool.detect([image.path for image in images], model, top=0, min_object_score=MIN_OBJECT_SCORE)
    scores, is_right = np.array(
        [
            (scene_object.score, match is not None)
            for image, graph in zip(images, graphs, strict=True)
            for scene_object, match in zip(
                graph.objects, match_coco_objects(graph, annotations[image.name]), strict=True
            )
            if scene_object.label in coco_labels
        ]
    ).T
    logits, signs = special.logit(scores.clip(max=0.999)), 2 * is_right - 1
    fit = optimize.minimize(
        lambda line: -special.log_expit(signs * (line[0] * logits + line[1])).sum(), [1, 0]
    )
    scale, shift = fit.x.astype(np.float32)
    print(f"{len(scores):,} objects: logit scale {scale:.2f}, shift {shift:.2f}")
    weight, bias = (checkpoint.get_tensor(f"detector.classifier.{name}") for name in ("weight", "bias"))
    return update_tensors(
        checkpoint,
        add_prefix("detector.classifier", {"weight": scale * weight, "bias": scale * bias + shift}),
    )


@torch.no_grad()
def iter_statements(checkpoint, judged_graphs):
    """Yield the `CalibrationInputs` and the verdict of each judged statement that the model can make.

    `judged_graphs` maps image paths to graphs.
    """
    device = torch.device(resolve_device())
    model = Model(checkpoint, ModelOptions(device=str(device)), compiled=False)
    predictor = model.get_predictor(ImageRequest(None, next(iter(judged_graphs))))
    network, calls = predictor.assembly.build_model().to(device).eval(), []
    network.relation_head.calibration.register_forward_hook(
        lambda _, inputs, scores: calls.append((*inputs, scores))
    )
    queries, budget = to_tensors(
        (predictor.queries, choose_pair_counts(checkpoint.config, 0).to_budget()), device
    )
    for paths, features in FeatureCache(predictor.assembly.encoders, device).iter_batches(
        list(judged_graphs)
    ):
        output = network([features], queries, budget)
        inputs, scores = calls.pop()
        orders = scores.amax(-1).argsort(descending=True)  # the model sorts its pairs after calibration
        for index, path in enumerate(paths):
            graph = judged_graphs[path]
            rows = dict(
                zip(map(tuple, output.pair_indices[index].tolist()), orders[index].tolist(), strict=True)
            )
            labels = np.take(model.detector_labels, output.labels[index].cpu())
            matches = _match_objects(
                graph, labels, output.boxes[index].cpu().numpy(), output.object_scores[index].cpu().numpy()
            )
            for relation in graph.relations:
                row = rows.get((matches[relation.subject], matches[relation.object]))
                if row is not None and relation.predicate in model.predicates:
                    statement = CalibrationInputs._make(field[index, row].cpu().clone() for field in inputs)
                    probability = statement.predicate_probabilities[
                        [model.predicates.index(relation.predicate)]
                    ]
                    yield statement._replace(predicate_probabilities=probability), relation.score


def _match_objects(graph, labels, boxes, scores):
    """Return, per object of `graph`, the index of the best detection with its label and box, or -1."""
    is_match = np.array([scene_object.label for scene_object in graph.objects])[:, None] == labels
    is_match &= (compute_iou(normalize_boxes(graph)[:, None], boxes) > MIN_STATEMENT_IOU) & (scores > 0)
    return np.where(is_match.any(1), is_match.argmax(1), -1).tolist()


def fit_calibration(inputs, verdicts):
    """Fit the logistic regression, with a Gaussian prior on each weight."""
    calibration = Calibration(inputs.pair_embeddings.shape[1], inputs.label_uncertainty.shape[1])
    deviations = {
        "exponents": 1,
        "affine": 3,
        "feature_weights": 0.1 / inputs.pair_embeddings.std(),
        "label_weights": 1,
    }
    means = {name: calibration.get_buffer(name) + 0.1 * (name == "exponents") for name in deviations}
    offsets = {name: torch.zeros_like(mean, requires_grad=True) for name, mean in means.items()}
    optimizer = torch.optim.LBFGS(
        offsets.values(), max_iter=300, history_size=20, line_search_fn="strong_wolfe"
    )

    def compute_loss():
        optimizer.zero_grad()
        for name, deviation in deviations.items():
            setattr(calibration, name, means[name] + deviation * offsets[name])
        calibration.exponents = calibration.exponents.abs()  # no factor may count against a statement
        loss = torch.nn.functional.binary_cross_entropy(calibration(inputs)[:, 0], verdicts, reduction="sum")
        loss = loss + sum(offset.square().sum() for offset in offsets.values()) / 2
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    compute_loss()
    calibration.min_support.fill_(compute_support(inputs).quantile(0.02))
    return calibration


def print_cross_validation(inputs, verdicts):
    scores, folds = torch.zeros_like(verdicts), FOLD_COUNT * torch.arange(len(verdicts)) // len(verdicts)
    for is_held_out in (folds == fold for fold in range(FOLD_COUNT)):
        calibration = fit_calibration(
            CalibrationInputs._make(field[~is_held_out] for field in inputs), verdicts[~is_held_out]
        )
        scores[is_held_out] = calibration(inputs)[is_held_out, 0].detach()
    is_true = verdicts > 0
    area = (scores[is_true, None] > scores[~is_true]).float().mean()
    print(f"{len(scores):,} statements in {FOLD_COUNT} folds: AUC {area:.3f}")
    for low, high in pairwise([0, 0.3, 0.5, 0.7, 0.8, 0.9, 1]):
        is_inside = (scores > low) & (scores <= high)
        print(f"{low} to {high}: {is_inside.sum():,}, of which {verdicts[is_inside].mean():.1%} are true")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "data", "large", "wide"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    images = list_images(arguments.data, arguments.large, arguments.wide)
    images = [image for image in images if image.split == "validation" and image.name.startswith("coco/")]
    annotations, coco_labels = read_annotated_boxes(arguments.data, arguments.wide)
    checkpoint = read_checkpoint(arguments.model)
    checkpoint = calibrate_objects(checkpoint, images[:VALIDATION_IMAGE_COUNT], annotations, coco_labels)

    lines = lzma.decompress((RECIPE_DIRECTORY / "judged.jsonl.xz").read_bytes()).splitlines()
    judged_graphs = {
        (arguments.data if graph.image.startswith("photos/") else arguments.wide) / graph.image: graph
        for graph in (msgspec.json.decode(line, type=sgtool.SceneGraph) for line in lines)
    }
    statements, verdicts = zip(*iter_statements(checkpoint, judged_graphs), strict=True)
    inputs, verdicts = (
        CalibrationInputs._make(map(torch.stack, zip(*statements, strict=True))),
        torch.tensor(verdicts),
    )
    calibration_arrays = get_state_arrays(fit_calibration(inputs, verdicts))
    write_checkpoint(update_tensors(checkpoint, add_prefix("relations.calibration", calibration_arrays)))
    print_cross_validation(inputs, verdicts)


if __name__ == "__main__":
    main()
