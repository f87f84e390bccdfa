"""Confidence intervals from resampling the images with replacement."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sgtool.evaluation.metrics import RelationTable, compute_f_score, compute_recall_terms
from sgtool.evaluation.protocols import Protocol, get_protocol

RESAMPLE_COUNT = 1000

_SEED = 0  # fixed, so that all methods are scored on the same resamples
_PERCENTILES = (2.5, 97.5)


def bootstrap_interval(hits: np.ndarray, totals: np.ndarray, protocol: str = "vrd") -> tuple[float, float]:
    """Compute the 95% confidence interval of recall.

    Args:
        hits: [images] hit counts from `image_hits`. Pass `hits_a - hits_b` for the paired difference of two
            methods on the same images.
        totals: [images] ground-truth relation counts.
        protocol: Decides how recall is averaged.

    Returns:
        The lower and upper bound, as fractions.

    Raises:
        SgtoolError: The protocol is unknown.
    """
    return compute_interval(
        resample_recall(np.asarray(hits)[None], np.asarray(totals), get_protocol(protocol))
    )


def compute_interval(samples: np.ndarray) -> tuple[float, float]:
    """Return the central 95% of `samples`."""
    low, high = np.percentile(samples, _PERCENTILES).tolist()
    return low, high


def iter_resamples(image_count: int) -> Iterator[np.ndarray]:
    """Yield [images] multiplicities, one array per resample."""
    generator = np.random.default_rng(_SEED)
    for _ in range(RESAMPLE_COUNT):
        yield np.bincount(generator.integers(image_count, size=image_count), minlength=image_count)


def resample_recall(hits: np.ndarray, totals: np.ndarray, protocol: Protocol) -> np.ndarray:
    """Return [results, resamples] recalls from [results, images] hits and [images] totals."""
    terms = np.vstack(compute_recall_terms(hits, totals, protocol), dtype=float).compress(totals > 0, axis=1)
    sums = np.array(
        [terms @ counts for counts in iter_resamples(terms.shape[1])]
    ).T  # [results + 1, resamples]
    return sums[:-1] / np.maximum(sums[-1], 1)


class BootstrapSamples:
    """The metrics on each resample, as [results, resamples] arrays by metric name.

    Args:
        table: The ground truth.
        hit_masks: [results, relations] booleans.
    """

    def __init__(self, table: RelationTable, hit_masks: np.ndarray) -> None:
        self._table, self._hit_masks = table, hit_masks
        self.recalls = {"R": self._resample_recall(np.ones_like(table.is_zero_shot))}
        if table.is_zero_shot.any():
            self.recalls["zR"] = self._resample_recall(table.is_zero_shot)

    @cached_property
    def all_metrics(self) -> dict[str, np.ndarray]:
        """`recalls`, plus mR and F. These take longer, and only comparisons need them."""
        mean_recalls = self._resample_mean_recall()
        return self.recalls | {"mR": mean_recalls, "F": compute_f_score(self.recalls["R"], mean_recalls)}

    def _resample_recall(self, subset: np.ndarray) -> np.ndarray:
        hits = np.stack([self._table.count_per_image(is_hit & subset) for is_hit in self._hit_masks])
        return resample_recall(hits, self._table.count_per_image(subset), self._table.protocol)

    def _resample_mean_recall(self) -> np.ndarray:
        from scipy.sparse import csr_array  # slow to import

        table, predicate_count = self._table, len(self._table.predicate_names)
        # A last mask of all relations gives the denominators.
        masks = np.vstack([self._hit_masks, np.ones_like(table.is_zero_shot)])
        mask_indices, relation_indices = np.nonzero(masks)
        images_with_relations, image_indices = np.unique(table.image_indices, return_inverse=True)
        rows = mask_indices * predicate_count + table.predicate_ids[relation_indices]
        image_recalls = csr_array(
            (table.weights_in_image[relation_indices], (rows, image_indices[relation_indices])),
            shape=(len(masks) * predicate_count, len(images_with_relations)),
        )
        means = np.zeros((len(self._hit_masks), RESAMPLE_COUNT))
        for index, counts in enumerate(iter_resamples(len(images_with_relations))):
            sums = (image_recalls @ counts).reshape(-1, predicate_count)  # [results + 1, predicates]
            is_present = sums[-1] > 0  # the other predicates have no recall in this resample
            means[:, index] = (sums[:-1, is_present] / sums[-1, is_present]).mean(1)
        return means * np.count_nonzero(table.predicate_totals) / len(table.averaged_predicates)
