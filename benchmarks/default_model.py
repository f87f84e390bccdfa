"""Measure a model on images that it was not trained on.

    python benchmarks/default_model.py DATA LARGE WIDE [MEASURE ...] [--model M] [--split validation|test]

DATA is the directory of research datasets; LARGE and WIDE are the output directories of their lay_out.py.
Settings are chosen on the validation split, and the test split is reported.
"""

import argparse
import contextlib
import io
import random
import sys
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image

import sgtool
from sgtool import SceneObject

sys.path.append(str(Path(__file__).parent.parent / "recipe"))
import vocabulary
from annotations import read_annotated_boxes
from image_index import OTHER_ANIMAL, list_images
from prepare_relations import read_flickr_graphs
from scoring import compute_box_iou, match_coco_objects, normalize_boxes

MAX_COCO_IMAGES = 300
# Things that none of the COCO images is likely to show. Three are among the default model's labels.
ABSENT_NAMES = [
    "forklift", "pallet", "easel", "wheelbarrow", "anvil", "harp", "kangaroo", "octopus", "windmill",
    "tank", "stethoscope", "chainsaw", "igloo", "bulldozer", "cactus", "typewriter", "fire extinguisher",
    "crocodile", "trombone", "solar panel",
]  # fmt: skip


def format_fraction(flags):
    flags = list(flags)
    return f"{np.mean(flags):.1%} of {len(flags):,}"


class Benchmark:
    """Each `measure_*` method prints one result."""

    def __init__(self, arguments):
        self.arguments = arguments
        images = list_images(arguments.data, arguments.large, arguments.wide)
        self.images = [image for image in images if image.split == arguments.split]
        self.coco_images = [image for image in self.images if image.name.startswith("coco/")][
            :MAX_COCO_IMAGES
        ]

    def load_model(self, **options):
        return sgtool.load_model(self.arguments.model, detail=self.arguments.detail, **options)

    def detect(self, images, model=None, **options):
        return list(sgtool.detect([image.path for image in images], model or self.model, **options))

    @cached_property
    def model(self):
        return self.load_model()

    @cached_property
    def coco_graphs(self):
        return self.detect(self.coco_images)

    @cached_property
    def coco_annotations(self):
        """Each image's (label, normalized box) pairs by image name, and COCO's labels."""
        return read_annotated_boxes(self.arguments.data, self.arguments.wide)

    def measure_objects(self):
        annotations, coco_labels = self.coco_annotations
        is_right, is_found = [], []
        for image, graph in zip(self.coco_images, self.coco_graphs, strict=True):
            matches = match_coco_objects(graph, annotations[image.name])
            is_right += [
                match is not None
                for scene_object, match in zip(graph.objects, matches, strict=True)
                if scene_object.label in coco_labels
            ]
            is_found += [
                index in matches
                for index, (_, box) in enumerate(annotations[image.name])
                if np.prod(box[2:] - box[:2]) > 0.01
            ]
        print(f"COCO objects right: {format_fraction(is_right)}; over 1% found: {format_fraction(is_found)}")

    def measure_average_precision(self):
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        annotations, coco_labels = self.coco_annotations
        model = self.load_model(objects=coco_labels)
        graphs = self.detect(self.coco_images, model, top=0, min_score=0, min_object_score=0.001)

        def create_record(image_id, label, box):
            left, top, right, bottom = box * ([graphs[image_id].width, graphs[image_id].height] * 2)
            bbox = [left, top, right - left, bottom - top]
            return {"image_id": image_id, "category_id": coco_labels.index(label), "bbox": bbox, "iscrowd": 0}

        expected = [
            create_record(image_id, *annotation)
            for image_id, image in enumerate(self.coco_images)
            for annotation in annotations[image.name]
        ]
        predicted = [
            create_record(image_id, scene_object.label, box) | {"score": scene_object.score}
            for image_id, graph in enumerate(graphs)
            for scene_object, box in zip(graph.objects, normalize_boxes(graph), strict=True)
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            ground_truth = COCO()
            ground_truth.dataset = {
                "info": {},
                "images": [{"id": image_id} for image_id in range(len(graphs))],
                "categories": [{"id": index} for index in range(len(coco_labels))],
                "annotations": [
                    record | {"id": index, "area": np.prod(record["bbox"][2:])}
                    for index, record in enumerate(expected, 1)
                ],
            }
            ground_truth.createIndex()
            evaluation = COCOeval(ground_truth, ground_truth.loadRes(predicted), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        print(f"COCO AP {evaluation.stats[0]:.1%}, AP50 {evaluation.stats[1]:.1%}, on {len(graphs)} images")

    def measure_subjects(self):
        images = [image for image in self.images if image.subject]
        is_found, is_generic = [], []
        for image, graph in zip(images, self.detect(images), strict=True):
            labels = {scene_object.label for scene_object in graph.objects}
            if image.subject == OTHER_ANIMAL:
                is_misnamed = any("animal" in vocabulary.list_ancestors(label) for label in labels)
                is_generic.append("animal" in labels and not is_misnamed)
            else:
                is_found.append(image.subject in labels)
        print(f"subject in the graph: {format_fraction(is_found)}")
        print(f"an animal without a label of its own is only `animal`: {format_fraction(is_generic)}")

    def measure_connectivity(self):
        is_isolated, lacks_wearer = [], []
        for graph in self.coco_graphs:
            related = {index for relation in graph.relations for index in (relation.subject, relation.object)}
            worn = {relation.object for relation in graph.relations if relation.predicate == "wear"}
            for index, scene_object in enumerate(graph.objects):
                is_isolated.append(index not in related)
                if scene_object.label in vocabulary.CLOTHES:
                    lacks_wearer.append(index not in worn)
        print(
            f"relations an image: {np.mean([len(graph.relations) for graph in self.coco_graphs]):.1f}; "
            f"objects without any: {format_fraction(is_isolated)}; "
            f"clothing without a wearer: {format_fraction(lacks_wearer)}"
        )

    def measure_absent(self):
        generator, graphs = random.Random(0), []
        for start in range(0, len(self.coco_images), 25):
            model = self.load_model(objects=generator.sample(ABSENT_NAMES, 5))
            graphs += self.detect(self.coco_images[start : start + 25], model)
        labels = Counter(scene_object.label for graph in graphs for scene_object in graph.objects)
        print(
            f"images with an object, of five absent ones: {format_fraction(bool(g.objects) for g in graphs)}",
            labels,
        )

    def measure_stability(self):
        is_changed = []
        for image in self.coco_images[:100]:
            pixels = np.array(Image.open(image.path).convert("RGB"))
            before = self.model(pixels).triplets()[:1]
            pixels[pixels.shape[0] // 2, pixels.shape[1] // 2] ^= 0xFF
            is_changed.append(self.model(pixels).triplets()[:1] != before)
        print(f"first relation changes when the center pixel is inverted: {format_fraction(is_changed)}")

    def read_flickr_split(self):
        """Return the (graph, path) pairs of Flickr30k's split whose image is available."""
        name = "flickr-test.jsonl" if self.arguments.split == "test" else "flickr-val.jsonl"
        pairs = (
            (graph, self.arguments.wide / graph.image)
            for graph in read_flickr_graphs(self.arguments.wide / name)
        )
        return [(graph, path) for graph, path in pairs if path.exists()]

    def measure_helmets(self):
        model, is_linked = self.load_model(objects="person,helmet"), []
        for expected, path in self.read_flickr_split():
            if helmets := [
                scene_object.box for scene_object in expected.objects if scene_object.label == "helmet"
            ]:
                graph = model(path)
                worn = normalize_boxes(graph)[[r.object for r in graph.relations if r.predicate == "wear"]]
                is_linked += [any(compute_box_iou(helmet, box) > 0.3 for box in worn) for helmet in helmets]
        print(f"annotated helmets linked to a wearer: {format_fraction(is_linked)}")

    def measure_colors(self):
        model, answers = self.load_model(attributes=True), []
        for expected, path in self.read_flickr_split():
            objects = [SceneObject(scene_object.label, scene_object.box) for scene_object in expected.objects]
            graph = model(path, replace(expected, objects=objects, relations=[]), top=0)
            for annotated, predicted in zip(expected.objects, graph.objects, strict=True):
                if colors := set(annotated.attributes) & set(vocabulary.COLORS):
                    answers.append(
                        [name in colors for name in predicted.attributes if name in vocabulary.COLORS]
                    )
        answered, right = (
            format_fraction(map(bool, answers)),
            format_fraction(row[0] for row in answers if row),
        )
        print(f"color answered: {answered}; right: {right}")


def main():
    measures = [name.removeprefix("measure_") for name in vars(Benchmark) if name.startswith("measure_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "large", "wide"):
        parser.add_argument(name, type=Path)
    parser.add_argument("measures", nargs="*", help=", ".join(measures))
    parser.add_argument("--model")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--detail", type=int)
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments)
    for measure in arguments.measures or measures:
        getattr(benchmark, f"measure_{measure}")()


if __name__ == "__main__":
    main()
