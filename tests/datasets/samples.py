"""One graph in every dataset layout. No image is square, so swapped axes are detected."""

import json

import h5py
import numpy as np
from PIL import Image

from sgtool import Relation, SceneGraph, SceneObject

MAN, HORSE = (10, 20, 50, 90), (100, 0, 200, 50)
EXPECTED = SceneGraph(
    image="7.jpg",
    width=200,
    height=100,
    objects=[SceneObject("man", MAN), SceneObject("horse", HORSE)],
    relations=[Relation(0, "ride", 1)],
)
SIZE = {"width": 200, "height": 100}
MAN_XYWH, HORSE_XYWH = {"x": 10, "y": 20, "w": 40, "h": 70}, {"x": 100, "y": 0, "w": 100, "h": 50}
COCO = {
    "images": [{"id": 3, "file_name": "7.jpg", **SIZE}],
    "annotations": [
        {"id": 90, "image_id": 3, "category_id": 5, "bbox": [10, 20, 40, 70]},
        {"id": 0, "image_id": 3, "category_id": 0, "bbox": [100, 0, 100, 50]},
    ],
    "categories": [{"id": 0, "name": "horse"}, {"id": 5, "name": "man"}],
}
VRD_ROW = {
    "subject": {"category": 1, "bbox": [20, 89, 10, 49]},
    "predicate": 0,
    "object": {"category": 0, "bbox": [0, 49, 100, 199]},
}
OPEN_IMAGES = (
    "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel\n"
    "7,/m/1,/m/2,0.05,0.25,0.2,0.9,0.5,1,0,0.5,ride\n"
)
PSG_IMAGE = {
    "file_name": "7.jpg",
    "pan_seg_file_name": "7.png",
    **SIZE,
    "annotations": [
        {"bbox": MAN, "bbox_mode": 0, "category_id": 1},
        {"bbox": HORSE, "bbox_mode": 0, "category_id": 0},
    ],
}
LAYOUTS = {  # the annotation file comes first
    "vrd": {
        "json_dataset/annotations_test.json": {"7.jpg": [VRD_ROW]},
        "json_dataset/objects.json": ["horse", "man"],
        "json_dataset/predicates.json": ["ride"],
        "sg_dataset/sg_test_images/7.jpg": None,
    },
    "rel_annotations": {
        "valid/_annotations.coco.json": {
            **COCO,
            "rel_categories": [{"id": 0, "name": "ride"}],
            "rel_annotations": [{"image_id": 3, "subject_id": 90, "predicate_id": 0, "object_id": 0}],
        },
        "valid/7.jpg": None,
    },
    "rel.json": {
        "test.json": COCO,
        "rel.json": {"test": {"3": [[0, 1, 2]]}, "rel_categories": ["__background__", "on", "ride"]},
        "images/7.jpg": None,
    },
    "gqa": {
        "val_sceneGraphs.json": {
            "7": {
                **SIZE,
                "objects": {
                    "9": {"name": "man", **MAN_XYWH, "relations": [{"name": "ride", "object": "4"}]},
                    "4": {"name": "horse", **HORSE_XYWH, "attributes": [], "relations": {}},
                },
            }
        },
        "images/7.jpg": None,
    },
    "visual genome": {
        "relationships.json": [
            {
                "relationships": [
                    {
                        "subject": {"object_id": 8, "name": "guy", **HORSE_XYWH},
                        "predicate": "RIDE ",
                        "object": {"object_id": 2, "names": ["horse"], **HORSE_XYWH},
                    }
                ],
                "image_id": 7,
            }
        ],
        "objects.json": [
            {
                "image_id": 7,
                "objects": [{"object_id": 1, "merged_object_ids": [8], "names": ["man"], **MAN_XYWH}],
            }
        ],
        "image_data.json": [{"image_id": 7, **SIZE}],
        "VG_100K_2/7.jpg": None,
    },
    "open images": {
        "oidv6-validation-annotations-vrd.csv": OPEN_IMAGES,
        "class-descriptions-boxable.csv": "/m/1,man\n/m/2,horse\n/m/3,Wooden\n",
        "validation/7.jpg": None,
    },
    "psg": {
        "psg/psg.json": {
            "data": [
                {**PSG_IMAGE, "image_id": "3", "relations": [[0, 1, 0], [0, 1, 0]]},
                {**PSG_IMAGE, "image_id": "4", "relations": []},
            ],
            "thing_classes": ["horse"],
            "stuff_classes": ["man"],
            "predicate_classes": ["ride"],
            "test_image_ids": ["3", "4"],
        },
        "coco/7.jpg": None,
    },
    "jsonl": {
        "test.jsonl": {
            "image": "7.jpg",
            "objects": [{"label": "man", "box": MAN}, {"label": "horse", "box": HORSE}],
            "relations": [{"subject": 0, "predicate": "ride", "object": 1}],
        },
        "images/7.jpg": None,
    },
}


def write_files(directory, files):
    """Write the files, with a 200 × 100 image for None, and return the path of the first."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (200, 100)).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return directory / next(iter(files))


def write_h5(directory, flags, image_ids):
    """Images of 2048 × 1024 with the same two objects. Every second one has a relation."""
    indices = np.arange(len(flags))
    with h5py.File(directory / "VG-SGG-with-attri.h5", "w") as h5:
        h5["split"] = flags
        h5["img_to_first_box"], h5["img_to_last_box"] = indices * 0 + 1, indices * 0 + 2
        h5["img_to_first_rel"] = h5["img_to_last_rel"] = -(indices % 2)
        h5["boxes_1024"] = np.array([[5, 5, 2, 2], [30, 100, 20, 41], [500, 400, 10, 10]], np.int32)
        h5["labels"], h5["attributes"] = [[1], [2], [1]], [[0, 0], [1, 0], [0, 0]]
        h5["relationships"], h5["predicates"] = [[2, 1]], [[1]]
    names = {
        "idx_to_label": {1: "horse", 2: "man"},
        "idx_to_predicate": {1: "near"},
        "idx_to_attribute": {1: "tall"},
    }
    rows = [{"image_id": number, "width": 2048, "height": 1024} for number in image_ids]
    write_files(directory, {"VG-SGG-dicts-with-attri.json": names, "image_data.json": rows})


YOLO_ROWS = "1 0.15 0.55 0.2 0.7\n0 0.75 0.25 0.5 0.5\n"


YOLO_CONFIG = "train: ../train/images\nnames: [horse, man]\n"


BOX_ONLY_LAYOUTS = {
    "CVAT's COCO": {"annotations/instances_default.json": COCO, "images/default/7.jpg": None},
    "CVAT's older COCO": {"annotations/instances_Train.json": COCO, "images/7.jpg": None},
    "Roboflow's COCO": {"valid/_annotations.coco.json": COCO, "valid/7.jpg": None},
    "Ultralytics": {"data.yaml": YOLO_CONFIG, "labels/val/7.txt": YOLO_ROWS, "images/val/7.jpg": None},
    "Roboflow's YOLO": {
        "valid/labels/7.txt": YOLO_ROWS,
        "valid/images/7.jpg": None,
        "data.yaml": YOLO_CONFIG,
    },
    "Darknet": {"obj_train_data/7.txt": YOLO_ROWS, "obj_train_data/7.jpg": None, "obj.names": "horse\nman"},
    "Label Studio's YOLO": {"labels/7.txt": YOLO_ROWS, "images/7.jpg": None, "classes.txt": "horse\nman\n"},
    "labelImg": {"7.txt": YOLO_ROWS, "7.jpg": None, "classes.txt": "horse\nman\n"},
}


GRAPH_LINE = '{"image": "é.jpg", "objects": [{"label": "man", "box": [1, 2, 3, 4]}], "relations": []}'


GRAPH = SceneGraph(image="é.jpg", objects=[SceneObject("man", (1, 2, 3, 4))], relations=[])


def get_rounded_boxes(graph):
    return [
        (scene_object.label, tuple(round(side, 6) for side in scene_object.box))
        for scene_object in graph.objects
    ]
