"""Load a generated dataset of Visual Genome's size, as released and as JSONL, each in its own process.

    python benchmarks/loading.py [IMAGE_COUNT]

An image has 35 objects, 26 attributes and 21 relations: the averages that Visual Genome's authors report.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from processes import measure

OBJECT_COUNT, ATTRIBUTE_COUNT, RELATION_COUNT = 35, 26, 21
DISTINCT_IMAGE_COUNT = 1000  # records are repeated, which keeps generation fast
LOAD_SCRIPT = "import sys, sgtool; sgtool.load_dataset(sys.argv[1])"


def generate_object(rng):
    name = f"object {int(rng.paretovariate(0.4)) % 75_000}"
    box = {side: rng.randrange(1, 400) for side in "xywh"}
    ids = {"object_id": rng.randrange(10**6, 10**7), "merged_object_ids": []}
    return {"synsets": [f"{name}.n.01"], "names": [name], **box, **ids}


def generate_image_records(rng):
    """Return one image's records as JSON text, by the stem of the file that holds them."""
    objects = [generate_object(rng) for _ in range(OBJECT_COUNT)]
    attributes = [
        {**record, "attributes": [f"color {rng.randrange(500)}"]} for record in objects[:ATTRIBUTE_COUNT]
    ]
    relationships = [
        {
            "predicate": f"near {int(rng.paretovariate(0.5)) % 40_000}",
            "relationship_id": rng.randrange(10**7),
            "synsets": ["near.r.01"],
            "subject": rng.choice(objects),
            "object": rng.choice(objects),
        }
        for _ in range(RELATION_COUNT)
    ]
    records = {"objects": objects, "attributes": attributes, "relationships": relationships}
    return {stem: json.dumps(content) for stem, content in records.items()}


def write_dataset(directory, image_count):
    rng = random.Random(0)
    samples = [generate_image_records(rng) for _ in range(DISTINCT_IMAGE_COUNT)]
    for stem in samples[0]:
        with (directory / f"{stem}.json").open("w") as file:
            for image_id in range(image_count):
                file.write("," if image_id else "[")
                file.write(f'{{"{stem}": {samples[image_id % len(samples)][stem]}, "image_id": {image_id}}}')
            file.write("]")
    sizes = [{"image_id": image_id, "width": 800, "height": 600} for image_id in range(image_count)]
    (directory / "image_data.json").write_text(json.dumps(sizes))


def main(image_count=108_000):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_dataset(directory, image_count)
        byte_count = sum(file.stat().st_size for file in directory.iterdir())
        converted_file = directory / "all.jsonl"
        print(f"{image_count:,} images, {byte_count / 1e6:,.0f} MB of JSON")
        print("load as released ", measure("-c", LOAD_SCRIPT, directory))
        print("convert to JSONL ", measure("-m", "sgtool", "convert", directory, "-o", converted_file))
        print("load the JSONL   ", measure("-c", LOAD_SCRIPT, converted_file))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
