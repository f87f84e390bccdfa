"""Write the relation head's training data, in the default model's vocabulary.

    python recipe/prepare_relations.py DATA LARGE WIDE

It reads LARGE/detector.jsonl, which label_images.py writes, and writes LARGE/relations-*.jsonl beside
LARGE/mixture.toml for `sgtool train`. Boxes are normalized, since many images are stored stretched.
"""

import argparse
import csv
import json
import os
from collections import Counter
from pathlib import Path

import vocabulary
from annotations import find_flickr_label, read_descriptions
from grounding import ground_facts, select_objects
from image_index import RECIPE_DIRECTORY, list_images, read_json_lines
from msgspec.structs import replace

import sgtool
from sgtool import Relation, SceneGraph, SceneObject
from sgtool.datasets.geometry import resize_graph

MIN_CAPTION_VOTES = 2  # for a triplet whose predicate is only a preposition, where the parser errs most
PREPOSITIONS = {"on", "in", "next to", "above", "under", "behind", "has", "around"}


def normalize_graph(graph):
    """Return `graph` in the model's vocabulary with normalized boxes, without what has no name in it."""
    labels = [vocabulary.normalize_label(scene_object.label) for scene_object in graph.objects]
    objects = [
        replace(original, label=label or "") for original, label in zip(graph.objects, labels, strict=True)
    ]
    relations = [
        Relation(relation.subject, predicate, relation.object)
        for relation in graph.relations
        if relation.subject != relation.object
        and (
            predicate := vocabulary.normalize_predicate(
                relation.predicate, labels[relation.subject], labels[relation.object]
            )
        )
    ]
    graph = replace(graph, objects=objects, relations=list(dict.fromkeys(relations)))
    return resize_graph(graph.subgraph(index for index, label in enumerate(labels) if label), 1, 1)


def read_flickr_graphs(path):
    """Yield graphs with the attributes that each box's phrases name, without the least reliable relations."""
    for record in read_json_lines(path):
        objects = []
        for entity in record["objects"]:
            label = find_flickr_label(entity) or ""
            words = {word for phrase in entity["phrases"] for word in phrase.replace("-", " ").split()[:-1]}
            attributes = sorted(
                {vocabulary.ATTRIBUTES[word] for word in words & vocabulary.ATTRIBUTES.keys()}
            )
            # "Red and blue shirts" does not say which is which, and a person's color is that of the clothes.
            is_ambiguous = (
                entity["type"] == "people"
                or label == "person"
                or (entity.get("one_of") and len(attributes) > 1)
            )
            objects.append(
                SceneObject(label, tuple(entity["box"]), None, () if is_ambiguous else tuple(attributes))
            )
        relations = [
            Relation(row["subject"], row["predicate"], row["object"])
            for row in record["relations"]
            if row["rule"] != "pp"
            or row["votes"] > 1
            or record["objects"][row["object"]]["type"] == "clothing"
        ]
        header = {key: record[key] for key in ("image", "width", "height")}
        yield normalize_graph(SceneGraph(**header, objects=objects, relations=relations))


def read_caption_facts(path):
    """Return the facts that each image's captions state, by image name, the most often stated first."""
    facts = {}
    for record in read_json_lines(path):
        votes = Counter()
        for subject, predicate, target in (
            triplet for triplets in record["triplets"] for triplet in triplets
        ):
            subject, target = vocabulary.find_phrase_label(subject), vocabulary.find_phrase_label(target)
            if (
                subject
                and target
                and (predicate := vocabulary.normalize_predicate(predicate, subject, target))
            ):
                votes[subject, predicate, target] += 1
        facts[record["image"]] = [
            fact
            for fact, count in votes.most_common()
            if count >= MIN_CAPTION_VOTES or fact[1] not in PREPOSITIONS
        ]
    return facts


def read_benchmark_graphs(data_directory, name):
    """Yield the training graphs of VRD or the Visual Genome sample, under COCO's image name if any."""
    with (data_directory / "large/relation-photos.tsv").open() as file:
        coco_names = {
            row["image"]: f"coco/{row['coco_id']}.jpg" for row in csv.DictReader(file, delimiter="\t")
        }
    vrd_test_ids = set((data_directory / "large/vrd-test-vg-ids.txt").read_text().split())
    for graph in sgtool.load_dataset(data_directory / name, "train").graphs:
        if name == "vrd" or Path(graph.image).stem not in vrd_test_ids:
            yield replace(normalize_graph(graph), image=coco_names.get(graph.image, graph.image))


def create_datasets(data_directory, large_directory, wide_directory):
    """Return the graphs of each dataset that mixture.toml lists, by dataset name."""
    descriptions = read_descriptions()
    caption_facts = read_caption_facts(data_directory / "large/captions.jsonl.xz")
    datasets = {"described-coco": [], "described-flickr": [], "captions": []}
    for graph in sgtool.read_graphs(large_directory / "detector.jsonl"):
        graph = replace(graph, image="/".join(Path(graph.image).parts[-2:]))
        if graph.image in descriptions:
            grounded = ground_facts(select_objects(graph), descriptions[graph.image].facts)
            datasets[f"described-{Path(graph.image).parent}"].append(grounded)
        elif facts := caption_facts.get(graph.image):
            datasets["captions"].append(ground_facts(select_objects(graph), facts))
    datasets["captions"] = [graph for graph in datasets["captions"] if graph.relations]
    for name in ("vcoco", "hico"):
        datasets[name] = [
            normalize_graph(graph) for graph in sgtool.read_graphs(wide_directory / f"{name}.jsonl")
        ]
    for name in ("vrd", "vg-sample"):
        datasets[name] = list(read_benchmark_graphs(data_directory, name))
    flickr_graphs = list(read_flickr_graphs(wide_directory / "flickr-train.jsonl"))
    datasets["flickr-images"] = [graph for graph in flickr_graphs if (wide_directory / graph.image).exists()]
    datasets["flickr-boxes"] = [
        graph for graph in flickr_graphs if not (wide_directory / graph.image).exists()
    ]
    return datasets


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "large", "wide"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    images = {image.name: image for image in list_images(arguments.data, arguments.large, arguments.wide)}
    for name, graphs in create_datasets(arguments.data, arguments.large, arguments.wide).items():
        training_graphs = []
        for graph in filter(lambda graph: graph.objects, graphs):
            image = images.get(graph.image)
            if image and image.split == "train":
                training_graphs.append(replace(graph, image=os.path.relpath(image.path, arguments.large)))
            elif not graph.image.startswith("coco/"):  # any other COCO image may be a test image
                training_graphs.append(graph)
        sgtool.write_graphs(training_graphs, arguments.large / f"relations-{name}.jsonl", overwrite=True)
        relation_count = sum(len(graph.relations) for graph in training_graphs)
        print(f"{name}: {len(training_graphs):,} images, {relation_count:,} relations")

    alias_tables = [
        f"[{name}]\n" + "".join(f'"{alias}" = "{target}"\n' for alias, target in aliases.items())
        for name, aliases in [
            ("aliases", vocabulary.LABEL_ALIASES),
            ("predicate_aliases", vocabulary.PREDICATE_ALIASES),
            ("parents", vocabulary.PARENTS),
        ]
    ]
    sections = [
        f"labels = {json.dumps(vocabulary.LABELS)}",
        *alias_tables,
        (RECIPE_DIRECTORY / "mixture.toml").read_text(),
    ]
    (arguments.large / "mixture.toml").write_text("\n".join(sections))


if __name__ == "__main__":
    main()
