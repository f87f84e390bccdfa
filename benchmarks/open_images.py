"""Score the same generated predictions for Open Images' validation set with sgtool and RelDN's evaluator.

    python benchmarks/open_images.py DATA RELDN

RELDN is a checkout of github.com/NVIDIA/ContrastiveLosses4VRD. Its evaluator runs unchanged, with stubs for
its config and for two box functions that need Cython. Both evaluators get every pair with every predicate.
"""

import importlib
import io
import json
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import sgtool
from sgtool import Relation, SceneGraph, SceneObject
from sgtool.structures.boxes import compute_iou, compute_union_boxes

IMAGE_SIZE = 1000
LAST_PIXEL_OFFSET = np.array([0, 0, 1, 1])  # RelDN's boxes include their last pixel
MAX_OBJECTS, DETECTIONS_PER_OBJECT = 6, 2
BOX_NOISE, LABEL_ACCURACY = 0.1, 0.8
SCORE_RANGE, TRUE_RELATION_BONUS = (0.01, 0.6), 0.3


def generate_prediction(ground_truth, dataset, rng):
    """Detect each object several times, with noisy boxes and labels. True relations tend to score higher."""
    true_indices = [*range(min(len(ground_truth.objects), MAX_OBJECTS))] * DETECTIONS_PER_OBJECT
    objects = []
    for true_index in true_indices:
        true_object = ground_truth.objects[true_index]
        corners = IMAGE_SIZE * np.reshape(true_object.box, (2, 2))
        corners = np.sort(corners + rng.normal(0, BOX_NOISE, (2, 2)) * np.diff(corners, axis=0), axis=0)
        label = true_object.label if rng.random() < LABEL_ACCURACY else str(rng.choice(dataset.labels))
        objects.append(SceneObject(label, tuple(corners.ravel().tolist())))

    true_relations = {
        (relation.subject, relation.predicate, relation.object) for relation in ground_truth.relations
    }
    relations = []
    for subject, target in permutations(range(len(objects)), 2):
        for predicate in dataset.predicates:
            is_true = (true_indices[subject], predicate, true_indices[target]) in true_relations
            score = rng.uniform(*SCORE_RANGE) + TRUE_RELATION_BONUS * is_true
            relations.append(Relation(subject, predicate, target, score))
    return SceneGraph(
        image=ground_truth.image, width=IMAGE_SIZE, height=IMAGE_SIZE, objects=objects, relations=relations
    )


def convert_to_reldn(prediction, ground_truth, dataset):
    predicate_count = len(dataset.predicates)
    scores = np.reshape([relation.score for relation in prediction.relations], (-1, predicate_count))
    entry = {
        "image": prediction.image,
        "prd_scores": np.pad(scores, [(0, 0), (1, 0)]),  # column 0 is the background
        "gt_prd_labels": np.array(
            [dataset.predicates.index(relation.predicate) for relation in ground_truth.relations]
        ),
    }
    for prefix, graph, relations in (
        ("", prediction, prediction.relations[::predicate_count]),
        ("gt_", ground_truth, ground_truth.relations),
    ):
        for role, field in (("sbj", "subject"), ("obj", "object")):
            objects = [graph.objects[getattr(relation, field)] for relation in relations]
            boxes = np.reshape([scene_object.box for scene_object in objects], (-1, 4))
            labels = [dataset.labels.index(scene_object.label) for scene_object in objects]
            entry[f"{prefix}{role}_boxes"] = boxes * IMAGE_SIZE / graph.width - LAST_PIXEL_OFFSET
            entry[f"{prefix}{role}_labels"] = np.array(labels)
            entry[f"{prefix}{role}_scores"] = np.ones(len(objects))
    return entry


def compute_inclusive_ious(boxes, other_boxes):
    return compute_iou(boxes[:, None] + LAST_PIXEL_OFFSET, other_boxes + LAST_PIXEL_OFFSET)


def run_reldn(checkout, entries, predicates):
    """Return the values that RelDN's evaluator prints, by name."""
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(io.StringIO()) as output:
        predicates_file = Path(directory, "openimages_v4/rel/rel_9_predicates.json")
        predicates_file.parent.mkdir(parents=True)
        predicates_file.write_text(json.dumps(predicates))
        config = SimpleNamespace(
            DATA_DIR=directory, TEST=SimpleNamespace(DATASETS=["oi"], SPO_SCORE_THRESH=1e-5)
        )
        sys.path.insert(0, f"{checkout}/lib")
        sys.modules["six.moves"] = SimpleNamespace(cPickle=None)
        sys.modules["core.config"] = SimpleNamespace(cfg=config)
        sys.modules["utils.boxes"] = SimpleNamespace(bbox_overlaps=compute_inclusive_ious)
        sys.modules["utils_rel.boxes_rel"] = SimpleNamespace(boxes_union=compute_union_boxes)
        importlib.import_module("datasets_rel.task_evaluation_sg").eval_rel_results(entries, directory)
    return dict(line.split(": ") for line in output.getvalue().splitlines() if ": " in line)


def main(data_directory, checkout):
    dataset, rng = sgtool.load_dataset(f"{data_directory}/formats/open-images"), np.random.default_rng(0)
    predictions = [generate_prediction(graph, dataset, rng) for graph in dataset.graphs]
    entries = [convert_to_reldn(*pair, dataset) for pair in zip(predictions, dataset.graphs, strict=True)]
    reldn_values = run_reldn(checkout, entries, dataset.predicates)
    (result,) = sgtool.evaluate(dataset, predictions=predictions, task="sgdet", top=50).results
    for name, value in {
        "R@50": result.recall.value,
        "weighted rel mAP": result.weighted_map.relations,
        "weighted phr mAP": result.weighted_map.phrases,
        "weighted final_score": result.weighted_map.score,
    }.items():
        print(f"{name:21} sgtool {100 * value:.2f}  RelDN {reldn_values[name]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
