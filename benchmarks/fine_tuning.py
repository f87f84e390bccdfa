"""Measure whether `detect` uses new names after fine-tuning on a few images.

    python benchmarks/fine_tuning.py DATA OUTPUT [--model M] [--images 6 30] [--triplet S P O]

V-COCO's images of a person on a skateboard are relabelled "worker grind on deck". The model is fine-tuned on
some of the training images, and then run with its default settings on the test images with that relation.
Retention is the fraction of the base model's triplets on other test images that the new model still reports.
"""

import argparse
import time
from pathlib import Path

from msgspec.structs import replace

import sgtool

NEW_TRIPLET = ("worker", "grind on", "deck")
RETENTION_IMAGE_COUNT = 30


def relabel_graphs(dataset, triplet):
    """Return the graphs that have `triplet`, with only its labels and its predicate, under the new names."""
    new_names = dict(zip(triplet, NEW_TRIPLET, strict=True))
    graphs = []
    for graph in dataset:
        relations = [
            replace(relation, predicate=new_names[relation.predicate])
            for relation, names in zip(graph.relations, graph.triplets(), strict=True)
            if names == triplet
        ]
        if relations and (path := dataset.find_image(graph)):
            objects = [replace(item, label=new_names.get(item.label, item.label)) for item in graph.objects]
            relabelled = replace(graph, image=str(path.absolute()), objects=objects, relations=relations)
            graphs.append(
                relabelled.subgraph(i for i, item in enumerate(objects) if item.label in NEW_TRIPLET)
            )
    return graphs


def detect_triplets(model, paths):
    """Return the set of triplets in each image's default graph."""
    return [set(graph.triplets()) for graph in sgtool.detect(paths, model=model)]


def compute_retention(base_triplets, tuned_triplets, replaced_labels):
    kept = [
        tuple(replaced_labels.get(name, name) for name in triplet) in tuned
        for base, tuned in zip(base_triplets, tuned_triplets, strict=True)
        for triplet in base
    ]
    return sum(kept) / len(kept)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--images", type=int, nargs="+", default=[6, 30])
    parser.add_argument("--triplet", nargs=3, default=["person", "skateboard on", "skateboard"])
    arguments = parser.parse_args()
    train_split, test_split = (
        sgtool.load_dataset(arguments.data / "vcoco", name) for name in ("train", "test")
    )
    training_graphs = relabel_graphs(train_split, tuple(arguments.triplet))
    test_paths = [graph.image for graph in relabel_graphs(test_split, tuple(arguments.triplet))]
    all_paths = [str(test_split.find_image(graph).absolute()) for graph in test_split]
    other_paths = [path for path in all_paths if path not in test_paths][:RETENTION_IMAGE_COUNT]
    base_triplets = detect_triplets(arguments.model, other_paths)

    for image_count in arguments.images:
        dataset_path = arguments.output / f"{image_count}.jsonl"
        sgtool.write_graphs(training_graphs[:image_count], dataset_path, overwrite=True)
        start_time = time.process_time()
        directory = sgtool.train(
            dataset_path, dataset_path.with_suffix(""), model=arguments.model, overwrite=True
        )
        cpu_seconds = time.process_time() - start_time

        model = sgtool.load_model(directory)
        hit_count = sum(NEW_TRIPLET in triplets for triplets in detect_triplets(model, test_paths))
        other_triplets = detect_triplets(model, other_paths)
        false_count = sum(any(NEW_TRIPLET[1] in names for names in triplets) for triplets in other_triplets)
        replaced_labels = model.checkpoint.config.training.get("replaced_labels", {})
        print(
            f"{image_count} images, {cpu_seconds:.0f} CPU seconds: "
            f"{hit_count} of {len(test_paths)} test images have the new triplet; on {len(other_paths)} other "
            f"images, retention is "
            f"{compute_retention(base_triplets, other_triplets, replaced_labels):.0%} and "
            f"{false_count} have the new predicate",
            flush=True,
        )


if __name__ == "__main__":
    main()
