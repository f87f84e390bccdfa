"""Detector targets from annotations and two teachers: an open-vocabulary detector, and SigLIP 2.

The detector proposes each label's boxes. A small network on both teachers' scores and the captions, fitted to
the described images, decides whether the label is in the image at all. Shapes use N images, C labels,
T regions of the detector and K proposals.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_area, box_iou, roi_align
from vocabulary import CLOTHES, LABEL_INDICES, LABELS, TAG_PROMPTS, list_ancestors

CANDIDATE_COUNT, PROPOSAL_COUNT = 500, 96
CROP_SIZE, MIN_CROP_AREA, CROP_MARGIN = 224, 0.02, 0.1
KNOWN_PRESENCE, MIN_CONFIDENCE, MIN_TAG_PROBABILITY = 0.95, 0.1, 0.5
UNDESCRIBED_FACTOR = 0.3  # for a label that the image's description leaves out
OTHER_SUBJECT_FACTOR = 0.4  # for a rare label that is not the image's known class
RARE_FREQUENCY = 0.01

ANIMAL = LABEL_INDICES["animal"]
# [C, C] whether the column is the row's ancestor
ANCESTRY = torch.tensor([[other in list_ancestors(label) for other in LABELS] for label in LABELS])
IS_CLOTHING = torch.tensor([label in CLOTHES for label in LABELS])


class Proposals(NamedTuple):
    boxes: Tensor  # [N, K, 4] normalized xyxy
    labels: Tensor  # [N, K]
    relative_scores: Tensor  # [N, K] 1 for a label's best box, 0 for padding
    evidence: Tensor  # [N, C, 7] of each label's presence
    tags: Tensor  # [N, tags] probabilities


def gather_rows(table, indices):
    """[N, T, F], [N, K] -> [N, K, F]"""
    return table.gather(1, indices[..., None].expand(-1, -1, table.shape[2]))


def propose_boxes(images, detector_output, score_prompts, known, crop_count):
    """Return the `Proposals` of a batch.

    Args:
        images: [N, 3, S, S] in 0..255.
        detector_output: The detector's logits [N, T, C], raw text logits [N, T, C] and boxes [N, T, 4].
        score_prompts: Maps images [M, 3, 224, 224] to SigLIP's logits [M, C + tag prompts].
        known: The batch's `KnownLabels`, as tensors.
        crop_count: Boxes per image that SigLIP also scores.
    """
    logits, text_logits, boxes = detector_output
    label_count, ancestry = len(LABELS), ANCESTRY.to(images.device)
    prompt_logits = score_prompts(functional.interpolate(images, CROP_SIZE, mode="bicubic", antialias=True))
    image_logits, best_logits = prompt_logits[:, :label_count], logits.amax(1)

    # A known subject is prominent, and the detector may take an animal for another.
    is_subject = known.subjects[:, None] == torch.arange(label_count, device=images.device)  # [N, C]
    is_animal = ancestry[:, ANIMAL].clone()
    animal_logits = logits.masked_fill(~is_animal, -1e4).amax(2, keepdim=True)
    is_animal[ANIMAL] = True
    logits = torch.where((is_subject & is_animal)[:, None], logits.maximum(animal_logits), logits)
    logits = logits + 0.4 * is_subject[:, None] * box_area(boxes).clamp(min=1e-4).log()[..., None]

    # Labels that other evidence supports are raised, so that their boxes are among the proposals.
    floors = torch.full_like(image_logits, -1e4).scatter(1, image_logits.topk(3).indices, -1.0)
    floors = floors.masked_fill(known.is_described | (known.caption_counts > 0), 0.0).masked_fill(
        is_subject, 1.0
    )
    logits = logits + (floors - logits.amax(1)).clamp(min=0)[:, None]
    logits = logits.masked_fill(known.is_exhaustive[:, None], -1e4)
    label_logits, label_regions = logits.max(1)
    label_boxes = gather_rows(boxes, label_regions)  # [N, C, 4]

    crop_boxes = _choose_crops(label_boxes, label_logits, crop_count)
    crop_logits = score_prompts(_crop_images(images, crop_boxes))[:, :label_count].unflatten(
        0, (len(images), -1)
    )
    overlap, crop_indices = box_iou(label_boxes, crop_boxes).nan_to_num().max(2)  # [N, C]
    crop_scores = crop_logits.log_softmax(-1).gather(1, crop_indices[:, None])[:, 0] * (overlap > 0.6)
    evidence = [
        best_logits,
        text_logits.amax(1),
        image_logits,
        image_logits.log_softmax(-1),
        crop_scores,
        (overlap > 0.6).float(),
        box_area(label_boxes).clamp(min=1e-4).log(),
    ]

    prompt_counts = [len(prompts) for prompts in TAG_PROMPTS.values()]
    tag_logits = torch.stack(
        [part.amax(1) for part in prompt_logits[:, label_count:].split(prompt_counts, 1)], 1
    )
    proposal_boxes, labels, proposal_logits = _suppress_duplicates(logits, boxes)
    relative_scores = proposal_logits.sigmoid() / label_logits.gather(1, labels).sigmoid().clamp(min=1e-6)
    return Proposals(
        proposal_boxes, labels, relative_scores, torch.stack(evidence, -1), tag_logits.softmax(1)
    )


def _suppress_duplicates(logits, boxes):
    """Return the best boxes, labels and logits that no better box of the label overlaps or contains."""
    candidate_logits, indices = logits.flatten(1).topk(CANDIDATE_COUNT)
    boxes, labels = gather_rows(boxes, indices // logits.shape[2]), indices % logits.shape[2]
    iou, areas = box_iou(boxes, boxes).nan_to_num(), box_area(boxes)[..., None]
    containment = iou * (areas + areas.mT) / (1 + iou) / areas.minimum(areas.mT).clamp(min=1e-9)
    is_duplicate = ((iou > 0.5) | (containment > 0.9)) & (labels[..., None] == labels[:, None])
    kept_logits, kept = candidate_logits.masked_fill(is_duplicate.triu(1).any(1), -1e4).topk(PROPOSAL_COUNT)
    return gather_rows(boxes, kept), labels.gather(1, kept), kept_logits


def _choose_crops(label_boxes, label_logits, crop_count):
    """Return the [N, crop_count, 4] most confident distinct boxes that are large enough to classify."""
    scores, crops = label_logits.masked_fill(box_area(label_boxes) < MIN_CROP_AREA, -1e4), []
    for _ in range(crop_count):
        crops.append(gather_rows(label_boxes, scores.argmax(1, keepdim=True)))
        scores = scores.masked_fill(box_iou(crops[-1], label_boxes)[:, 0] > 0.6, -2e4)
    return torch.cat(crops, 1)


def _crop_images(images, boxes):
    margins = CROP_MARGIN * (boxes[..., 2:] - boxes[..., :2])
    boxes = (boxes + torch.cat([-margins, margins], -1)).clamp(0, 1) * images.shape[-1]
    return roi_align(images, list(boxes), CROP_SIZE, sampling_ratio=2, aligned=True)


def estimate_presence(evidence, known, step_count=600):
    """Return the probability [N, C] that each label is in each image."""
    ancestry, label_count = ANCESTRY.to(evidence.device), len(LABELS)
    is_named = known.is_described | _mark_labels(known.box_labels)
    is_named = is_named | (is_named.float() @ ancestry.float() > 0)
    has_description = known.is_described.any(1)
    frequencies = is_named[has_description].float().mean(0)
    image_logits = evidence[..., 2]
    counts = known.caption_counts.float()
    further_evidence = [
        (image_logits - image_logits.mean(0)) / image_logits.std(0),
        counts.sqrt(),
        counts.any(1, keepdim=True).float().expand_as(counts),
        (frequencies + 1e-3).log().expand_as(counts),
    ]
    features = torch.cat([evidence, torch.stack(further_evidence, -1)], -1)
    features = (features - features.mean((0, 1))) / features.std((0, 1)).clamp(min=1e-6)

    is_fitted = has_description[:, None] & ~known.is_exhaustive
    inputs, targets = features[is_fitted], is_named[is_fitted].float()
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(features.shape[2], 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1)
    ).to(evidence.device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for _ in range(step_count):
        rows = torch.randint(len(inputs), (min(len(inputs), 2**17),), device=inputs.device)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(network(inputs[rows])[:, 0], targets[rows]).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        presence = torch.cat([network(part)[..., 0].sigmoid() for part in features.split(8192)])

    is_subject = known.subjects[:, None] == torch.arange(label_count, device=evidence.device)
    is_rare_class = is_subject.any(0) & (frequencies < RARE_FREQUENCY)
    presence[known.is_object_centric[:, None] & is_rare_class] *= OTHER_SUBJECT_FACTOR
    presence[has_description] *= UNDESCRIBED_FACTOR
    shows_animal = (known.subjects == ANIMAL) | (is_subject & ancestry[:, ANIMAL]).any(1)
    presence[shows_animal[:, None] & ancestry[:, ANIMAL]] = 0
    presence[:, ANIMAL] = 0  # it comes from the children
    return presence.masked_fill(known.is_described | is_subject, KNOWN_PRESENCE)


def _mark_labels(labels):
    """[N, M] label indices, -1 for padding -> [N, C] whether each label occurs."""
    marks = torch.zeros(len(labels), len(LABELS) + 1, dtype=torch.bool, device=labels.device)
    return marks.scatter(1, labels + 1, True)[:, 1:]


def create_targets(proposals, presence, known, count):
    """Return each image's `count` most confident boxes [N, count, 4], labels and confidences (0: padding)."""
    ancestry, is_clothing = ANCESTRY.to(presence.device), IS_CLOTHING.to(presence.device)
    confidences = presence.gather(1, proposals.labels) * proposals.relative_scores**1.5
    is_annotated = known.box_labels >= 0
    boxes = torch.cat([known.boxes, proposals.boxes], 1)
    labels = torch.cat([known.box_labels.clamp(min=0), proposals.labels], 1)
    confidences = torch.cat([is_annotated.float(), confidences], 1)

    # A proposal yields to an annotation or a subject on the same box, unless it is a kind of that.
    is_subject = (labels == known.subjects[:, None]) & (confidences > 0.5)
    is_trusted = (confidences == 1) | is_subject
    iou = (
        box_iou(boxes, boxes).nan_to_num() * is_trusted[:, None] * ~is_trusted[..., None]
    )  # [N, proposal, trusted]
    is_refinement = ancestry[labels[..., None], labels[:, None]]
    both_clothing = is_clothing[labels][..., None] & is_clothing[labels][:, None]
    is_worn = is_clothing[labels][..., None] & (labels[:, None] == LABEL_INDICES["person"])
    competes = (iou > torch.where(both_clothing, 0.6, 0.8)) & ~is_refinement & ~is_worn
    is_repeat = (iou > 0.4) & (labels[..., None] == labels[:, None])
    confidences = confidences * torch.where(competes.any(2), 0.25, 1.0) * ~is_repeat.any(2)

    # Each box is also a target for its label's ancestors; of those on one box, the best is kept.
    parents = torch.tensor([LABEL_INDICES[[*list_ancestors(label), label][0]] for label in LABELS]).to(labels)
    levels = [(labels, confidences)]
    for _ in range(2):
        child_labels, child_confidences = levels[-1]
        levels.append((parents[child_labels], child_confidences * (parents[child_labels] != child_labels)))
    confidences, order = torch.cat([level[1] for level in levels], 1).topk(2 * count)
    boxes, labels = (
        gather_rows(boxes.repeat(1, 3, 1), order),
        torch.cat([level[0] for level in levels], 1).gather(1, order),
    )
    is_repeat = ((box_iou(boxes, boxes) > 0.6) & (labels[..., None] == labels[:, None])).triu(1).any(1)
    is_kept = (confidences == 1) | (~is_repeat & (confidences >= MIN_CONFIDENCE))
    confidences, order = (confidences * is_kept).topk(count)
    return gather_rows(boxes, order), labels.gather(1, order), confidences
