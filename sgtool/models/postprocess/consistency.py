"""Removal of relations that contradict or merely repeat a higher-ranked relation.

Most rules have one form: an accepted relation claims some slots, such as "the owner of object 3", and a later
relation is rejected if a slot that it requires is claimed. Looking slots up in one table takes time linear in
the number of candidates, where comparing all candidates with each other would be quadratic.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from sgtool.models.fixed_point import iterate_to_fixed_point
from sgtool.models.ops import gather_rows
from sgtool.models.postprocess.candidates import Candidates, count_preceding
from sgtool.models.postprocess.types import RankedPairs, VocabularyTables
from sgtool.models.postprocess_config import ConsistencyConfig

_NEVER = 1e9  # the rank at which an unclaimed slot is claimed
# A slot is a cell of a table [slot type, N, N]. Slots of a single object lie on the diagonal.
_SUPPORT, _PAIR, _OWNER, _POSSESSED_CLASS, _SUPPORTING_CLASS, _POSITION = range(6)
_SLOT_TYPE_COUNT = 6


def find_consistent_relations(
    candidates: Candidates,
    ranking: RankedPairs[Tensor],
    classes: Tensor,
    tables: VocabularyTables[Tensor],
    config: ConsistencyConfig,
) -> Tensor:
    """Accept candidates in rank order unless they conflict with an accepted one.

    Further predicates of an accepted pair are kept without a check, and constrain no other relation.

    Args:
        candidates: R candidates per image, in rank order.
        ranking: The objects and pairs that the candidates index.
        classes: int64 [B, N], each object's row in `tables`.
        tables: Class and predicate properties.
        config: The limits.

    Returns:
        bool [B, R], true for the kept candidates.
    """
    batch_size, object_count = classes.shape
    is_support, is_spatial = (
        tables.is_support[candidates.predicates],
        tables.is_spatial[candidates.predicates],
    )
    needs_contact = is_support | tables.is_possession[candidates.predicates]
    is_possible = candidates.mask & (~needs_contact | _find_contacts(candidates, ranking.boxes, config))
    claimed_slots, required_slots = _assign_slots(candidates, ranking.labels, classes, tables)
    ranks = torch.ones_like(candidates.scores).cumsum(1)  # [B, R]
    unclaimed = ranks.new_full((batch_size, _SLOT_TYPE_COUNT * object_count * object_count + 2), _NEVER)
    pair_rows = candidates.pair_rows
    support_slots = _get_indirect_support_slots(ranking.pair_indices, object_count)

    def update(is_accepted: Tensor) -> Tensor:
        claim_ranks = torch.where(is_accepted, ranks, _NEVER)[..., None].expand_as(claimed_slots)
        first_claims = unclaimed.scatter_reduce(1, claimed_slots.flatten(1), claim_ranks.flatten(1), "amin")
        first_conflicts = _gather_slots(first_claims, required_slots).amin(-1)  # [B, R]
        # "cup on table" is implied once both "cup on plate" and "plate on table" are accepted.
        first_chains = _gather_slots(first_claims, support_slots).amax(2).amin(-1).gather(1, pair_rows)
        is_implied = is_support & (first_chains < ranks)
        is_excess = is_spatial & (count_preceding(is_accepted & is_spatial) >= config.max_spatial_relations)
        return is_possible & (first_conflicts >= ranks) & ~(is_implied | is_excess)

    is_accepted = iterate_to_fixed_point(update, is_possible)
    pair_ranks = torch.full_like(ranking.pair_mask, _NEVER, dtype=ranks.dtype).scatter_reduce(
        1, pair_rows, torch.where(is_accepted, ranks, _NEVER), "amin"
    )  # [B, P]
    return candidates.mask & (pair_ranks.gather(1, pair_rows) <= ranks)


def _find_contacts(candidates: Candidates, boxes: Tensor, config: ConsistencyConfig) -> Tensor:
    """Return bool [B, R], true where the subject's box is within `contact_margin` of the object's."""
    margin = config.contact_margin
    expanded = torch.cat([boxes[..., :2] - margin, boxes[..., 2:] + margin], -1)
    first, second = gather_rows(expanded, candidates.subjects), gather_rows(boxes, candidates.objects)
    overlaps = torch.minimum(first[..., 2:], second[..., 2:]) > torch.maximum(first[..., :2], second[..., :2])
    return overlaps[..., 0] & overlaps[..., 1]


def _assign_slots(
    candidates: Candidates, labels: Tensor, classes: Tensor, tables: VocabularyTables[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the slots [B, R, 7] that each candidate claims, and those [B, R, 7] that it requires free."""
    subjects, objects, predicates = candidates.subjects, candidates.objects, candidates.predicates
    object_count = labels.shape[1]
    is_possession = tables.is_possession[predicates]
    is_support, is_spatial = tables.is_support[predicates], tables.is_spatial[predicates]
    is_worn_singly = tables.is_wearing[predicates] & ~tables.is_paired[classes.gather(1, objects)]
    # The first object with a label represents it, which bounds the table by N instead of the vocabulary.
    object_classes = (labels[:, :, None] == labels[:, None]).float().argmax(-1).gather(1, objects)

    def get_slot(slot_type: int, row: Tensor, column: Tensor) -> Tensor:
        return (slot_type * object_count + row) * object_count + column

    def stack_slots(rules: Sequence[tuple[Tensor, Tensor]], unused_slot: int) -> Tensor:
        slots, conditions = (torch.stack(column, -1) for column in zip(*rules, strict=True))
        return torch.where(conditions, slots, unused_slot)

    pair = get_slot(_PAIR, torch.minimum(subjects, objects), torch.maximum(subjects, objects))
    object_owner = get_slot(_OWNER, objects, objects)
    possessed_class = get_slot(_POSSESSED_CLASS, subjects, object_classes)
    exclusive_rules = [
        (pair, candidates.mask),  # a pair is related in one direction only
        (get_slot(_SUPPORTING_CLASS, subjects, object_classes), is_support),  # a rider has one horse
        (get_slot(_POSITION, subjects, subjects), is_spatial),  # an object has one spatial relation
        (get_slot(_POSITION, objects, objects), is_spatial),
    ]
    claims = [
        (object_owner, is_possession),
        (possessed_class, is_possession),
        (get_slot(_SUPPORT, subjects, objects), is_support),
    ]
    requirements = [
        (object_owner, is_possession | is_spatial),  # a possessed object has no other owner or position
        (get_slot(_OWNER, subjects, subjects), ~is_possession),  # nor is it the subject of other relations
        (possessed_class, is_worn_singly),  # a person wears one hat
    ]
    # Inapplicable rules use the two slots after the table: one is never read, the other never claimed.
    table_size = _SLOT_TYPE_COUNT * object_count * object_count
    return (
        stack_slots(exclusive_rules + claims, table_size),
        stack_slots(exclusive_rules + requirements, table_size + 1),
    )


def _get_indirect_support_slots(pair_indices: Tensor, object_count: int) -> Tensor:
    """Return the slots [B, P, 2, N] of "subject rests on x" and "x rests on object", for every object x."""
    subjects, objects = pair_indices[..., :1], pair_indices[..., 1:]
    intermediates = torch.arange(object_count, device=pair_indices.device)
    return torch.stack([subjects * object_count + intermediates, intermediates * object_count + objects], 2)


def _gather_slots(table: Tensor, slots: Tensor) -> Tensor:
    """table [B, S], slots [B, ...] -> [B, ...]"""
    return table.gather(1, slots.flatten(1)).view_as(slots)
