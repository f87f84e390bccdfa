"""Recall on the validation images, through the same predictor as `detect`."""

from collections.abc import Sequence

from sgtool.evaluation import recall
from sgtool.inference.predictor import Model, ModelOptions
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.checkpoint import Checkpoint
from sgtool.models.postprocess import PostProcessOptions
from sgtool.structures.scene_graph import SceneGraph
from sgtool.training.appearance import AppearanceSource
from sgtool.training.data import MIN_IMAGES_FOR_VALIDATION, Example, TrainingData

_TOP_50 = PostProcessOptions(top=50, min_score=0, per_pair=1)
_MAX_COMPARED_IMAGES = 100


def compute_recall(
    checkpoint: Checkpoint,
    examples: Sequence[Example],
    graphs: Sequence[SceneGraph],
    task: str,
    device: str,
    appearance: AppearanceSource | None = None,
) -> float:
    """Return R@50 at k=1, in 0..1, with all the model's labels and predicates.

    Args:
        checkpoint: The model.
        examples: The images.
        graphs: Their annotations.
        task: "predcls", "sgcls" or "sgdet".
        device: Where the model runs.
        appearance: Supplies the images' features, which are otherwise computed.
    """
    requests = (
        ImageRequest(
            graph.image,
            example.image_path,
            None if task == "sgdet" else graph,
            task,
            features=appearance.get_arrays(example.image_path) if appearance and example.image_path else None,
        )
        for example, graph in zip(examples, graphs, strict=True)
    )
    model = Model(checkpoint, ModelOptions(device=device), compiled=False)
    return recall(model.predict(requests, _TOP_50), graphs, task)


def compare_with_base(checkpoint: Checkpoint, base: Checkpoint, data: TrainingData, device: str) -> str:
    """Describe the validation recall before and after fine-tuning; from the pixels, if there are images."""
    examples, graphs = data.validation[:_MAX_COMPARED_IMAGES], data.validation_graphs[:_MAX_COMPARED_IMAGES]
    if not examples:
        return f"no recall was measured: validation needs {MIN_IMAGES_FOR_VALIDATION} images with relations"
    task = "sgdet" if all(example.image_path for example in examples) else "predcls"
    before, after = (
        100 * compute_recall(model, examples, graphs, task, device) for model in (base, checkpoint)
    )
    return f"validation {task} R@50 on {len(examples)} images: {before:.1f} before, {after:.1f} after"
