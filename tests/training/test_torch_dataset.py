import pytest
import torch
from torch.utils.data import DataLoader

import sgtool


def test_loader_pads_samples_that_an_evaluator_can_score(stacks):
    dataset = sgtool.TorchDataset(sgtool.load_dataset(stacks), predicates=["stacked on", "beside"])
    batch = next(iter(DataLoader(dataset, batch_size=10, collate_fn=dataset.collate)))
    assert len(dataset) == 60 and batch.images is None and batch.object_mask.all()
    assert batch.relation_mask[:, 0].tolist() == [True] * 9 + [False]
    assert batch.relations[:2, 0].tolist() == [[0, 1, 1], [0, 0, 1]]
    assert [dataset.labels[label] for label in batch.labels[0]] == ["crate", "pallet", "lamp"]
    torch.testing.assert_close(batch.boxes[0, 2], torch.tensor([0.9, 0, 1, 0.1]))

    evaluator = sgtool.Evaluator("predcls", top=1)
    evaluator.update(batch.graphs, batch.graphs)
    assert evaluator.compute().results[0].recall.value == 1


def test_images_are_stacked_channels_first(colors):
    dataset = sgtool.TorchDataset(sgtool.load_dataset(colors), image_size=32)
    images = dataset.collate([dataset[0], dataset[1]]).images
    assert images.shape == (2, 3, 32, 32) and images[:, :, 8, 12].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_missing_class_or_image_file_is_refused(stacks):
    dataset = sgtool.load_dataset(stacks)
    with pytest.raises(sgtool.SgtoolError, match="'lamp'; add them to `labels`"):
        sgtool.TorchDataset(dataset, labels=["crate", "pallet"])
    with pytest.raises(sgtool.SgtoolError, match=r"'0\.png' is missing"):
        sgtool.TorchDataset(dataset, image_size=32)[0]
