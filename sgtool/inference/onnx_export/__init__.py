"""Export of a model as one ONNX file, from an image to its graph.

The file chains the same compiled modules that `detect` runs on a CPU. Only the image preprocessing, which
`detect` does with Pillow, has a second implementation.
"""

import json
from pathlib import Path

import onnx
from PIL import Image

from sgtool import __version__
from sgtool.errors import SgtoolError
from sgtool.inference.onnx_export.builder import GraphBuilder, Value
from sgtool.inference.onnx_export.operators import ImageInput, create_preprocessor, extract_graph
from sgtool.inference.predictor import Model, load_model
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.assembly import choose_pair_counts, create_postprocessor_spec
from sgtool.models.checkpoint import resolve_model_directory
from sgtool.models.config import COMPACT, MODULAR_HEAD, OWL_VIT
from sgtool.models.detectors import EncoderSpec
from sgtool.models.model_card import extract_terms, read_model_card
from sgtool.models.postprocess import PostProcessOptions, RankedPairs, build_selection_limits
from sgtool.models.structures import ImageFeatures
from sgtool.runtime.trees import map_arrays, stack_arrays
from sgtool.utils.files import StrPath, check_output_path, write_bytes_atomically

_OPSET_VERSION, _IR_VERSION = 23, 11
_EXAMPLE_IMAGE = Image.new("RGB", (4, 3))
_UNKNOWN_TERMS = (
    "The model card states no terms. The terms of its training data apply, as do those of any model that "
    "it was fine-tuned from."
)
_FLOAT, _INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
_OUTPUT_TYPES: dict[str, tuple[int, list[str | int]]] = {
    "boxes": (_FLOAT, ["N", 4]),
    "labels": (_INT64, ["N"]),
    "object_scores": (_FLOAT, ["N"]),
    "relations": (_INT64, ["R", 3]),
    "scores": (_FLOAT, ["R"]),
}


def export(
    output: StrPath,
    model: Model | StrPath | None = None,
    *,
    top: int = PostProcessOptions.top,
    min_score: float | None = None,
    min_object_score: float | None = None,
    overwrite: bool = False,
) -> None:
    """Write an ONNX file that maps an image to the graph that `detect` gives with the same options.

    Args:
        output: The path of the file, ending in ".onnx".
        model: A loaded model, or a name or directory for `load_model`.
        top: Maximum number of relations.
        min_score: Minimum relation score; by default the model's.
        min_object_score: Minimum object score; by default the model's.
        overwrite: Whether to replace an existing file.

    Raises:
        SgtoolError: `output` exists or is not writable, an option is out of range, or the model has a
            component that runs only in torch.
    """
    path, options = Path(output), PostProcessOptions(top, min_score, min_object_score=min_object_score)
    if path.suffix.lower() != ".onnx":
        raise SgtoolError(f"{path}: does not end in .onnx; use a name such as model.onnx")
    check_output_path(path, overwrite=overwrite)
    model = model if isinstance(model, Model) else load_model(model, device="cpu")
    _check_exportable(model)

    onnx_model = onnx.helper.make_model(
        onnx.helper.make_graph([], "sgtool", [], []),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET_VERSION)],
        ir_version=_IR_VERSION,
        producer_name="sgtool",
        producer_version=__version__,
    )
    _build_graph(GraphBuilder(onnx_model.graph), model, options)
    metadata = {
        "labels": model.detector_labels,
        "predicates": model.predicates,
        "terms": _collect_terms(model),
    }
    onnx.helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
    write_bytes_atomically(path, onnx_model.SerializeToString())


def _check_exportable(model: Model) -> None:
    checkpoint = model.checkpoint
    if model.options.attributes:
        raise SgtoolError("an exported file cannot hold attributes; load the model without `attributes=True`")
    if not all(detector.encoder.module.exportable for detector in model.detectors):
        raise SgtoolError(
            f"{model.options.detector or checkpoint.path}: cannot be exported, because its detector runs "
            "only in torch; use a model with the compact detector or OWL-ViT B/32"
        )
    if (head_name := checkpoint.config.relations.relation_head) != MODULAR_HEAD:
        raise SgtoolError(
            f"{checkpoint.path}: cannot be exported, because its relation head {head_name!r} runs only in "
            f"torch; train with relation_head={MODULAR_HEAD}"
        )


def _build_graph(builder: GraphBuilder, model: Model, options: PostProcessOptions) -> None:
    """Chain preprocessing, encoders, `SceneGraphModel` and `PostProcessor`, as `Predictor` does."""
    config, predictor = model.checkpoint.config, model.get_predictor(ImageRequest(None, _EXAMPLE_IMAGE))
    image = builder.add_input("image", ImageInput.to_type_proto())
    queries = builder.add_constants(predictor.queries)
    budget = builder.add_constants(choose_pair_counts(config, options.top).to_budget())
    features = tuple(_add_encoder(builder, encoder, image) for encoder in predictor.assembly.encoders)
    output = builder.add_module(predictor.assembly.create_spec(), features, queries, budget, None)

    limits = build_selection_limits(
        options, config, has_requested_predicates=model.options.predicates is not None
    )
    ranking = RankedPairs(*(getattr(output, name) for name in RankedPairs._fields))
    selected = builder.add_module(
        create_postprocessor_spec(config), ranking, *builder.add_constants((predictor.tables, limits))
    )
    results = builder.add_function(
        extract_graph, image, output.boxes, output.labels, output.object_scores, *selected
    )
    for result, (name, (element_type, shape)) in zip(results, _OUTPUT_TYPES.items(), strict=True):
        builder.add_output(result, onnx.helper.make_tensor_value_info(name, element_type, shape))


def _add_encoder(builder: GraphBuilder, encoder: EncoderSpec, image: Value) -> ImageFeatures:
    example = stack_arrays([encoder.preprocess(_EXAMPLE_IMAGE)])
    values = builder.add_function(create_preprocessor(encoder), image)
    inputs = map_arrays(lambda array, value: Value(value.name, lambda: array), example, tuple(values))
    return builder.add_module(encoder.module, inputs)


def _collect_terms(model: Model) -> str:
    """Return the terms of the model's weights, and of a detection head that comes from another model."""
    directories = [model.checkpoint.path]
    if model.options.detector and model.options.detector not in (OWL_VIT, COMPACT):
        directories.append(resolve_model_directory(model.options.detector))
    terms = (extract_terms(read_model_card(directory)) for directory in directories)
    return "\n\n".join(dict.fromkeys(filter(None, terms))) or _UNKNOWN_TERMS
