"""The methods to score, parsed from the `predictions` and `model` arguments."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sgtool.errors import SgtoolError
from sgtool.evaluation.messages import shorten_path
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import get_bundled_model_directory, is_path
from sgtool.visualization.public_names import get_public_names

PredictionFunction = Callable[[SceneGraph, Path | None], SceneGraph]
"""Maps the inputs of a task and the image file to a predicted graph."""


class Method(NamedTuple):
    """One row group of the report."""

    name: str
    source: Any  # a path or graphs if `is_saved`; else a model's name or path, a Model or a function
    is_saved: bool

    @property
    def is_function(self) -> bool:
        """Whether the source is a `PredictionFunction`. A Model is callable too."""
        if not callable(self.source):
            return False
        from sgtool.inference.predictor import Model  # slow to import

        return not isinstance(self.source, Model)

    def describe(self) -> str:
        """Return the method's description in a report."""
        if self.is_saved and is_path(self.source):
            return shorten_path(self.source)
        if self.is_saved:
            return "the predictions" if self.name == "predictions" else self.name
        if self.is_function:
            return f"the function {self.name}"
        if not is_path(self.source):
            return "the model passed in"
        return (
            f"the {self.source} model"
            if _is_bundled(self.source)
            else f"the model {shorten_path(self.source)}"
        )


def parse_methods(predictions: Any, model: Any) -> list[Method]:
    """Return the methods, with distinct names. Each argument is None, one method, a list or a dict by name.

    Raises:
        SgtoolError: A list is empty, or `predictions` contains a function or a model.
    """
    methods = [*_parse_argument(predictions, is_saved=True), *_parse_argument(model, is_saved=False)]
    if any(method.is_saved and callable(method.source) for method in methods):
        raise SgtoolError("`predictions` takes files or graphs; pass a function or a loaded model as `model`")

    # Methods of one name are told apart by their paths, and then by their positions.
    name_counts = Counter(method.name for method in methods)
    paths = {
        index: str(Path(method.source))
        for index, method in enumerate(methods)
        if name_counts[method.name] > 1 and is_path(method.source)
    }
    short_paths = get_public_names(paths.values())
    names = [
        short_paths[paths[index]] if index in paths else method.name for index, method in enumerate(methods)
    ]
    name_counts = Counter(names)
    return [
        method._replace(name=f"{name} ({position})" if name_counts[name] > 1 else name)
        for position, (method, name) in enumerate(zip(methods, names, strict=True), 1)
    ]


def _parse_argument(value: Any, is_saved: bool) -> list[Method]:
    if value is None:
        return []
    if isinstance(value, Mapping):
        methods = [Method(str(name), source, is_saved) for name, source in value.items()]
    elif isinstance(value, list | tuple) and not any(isinstance(item, SceneGraph) for item in value):
        methods = [_parse_method(source, is_saved) for source in value]
    else:
        methods = [_parse_method(value, is_saved)]
    if not methods:
        raise SgtoolError(f"`{'predictions' if is_saved else 'model'}` is empty; pass at least one method")
    return methods


def _parse_method(source: Any, is_saved: bool) -> Method:
    if isinstance(source, str) and (parts := _split_name_and_path(source)):
        return Method(*parts, is_saved)
    if is_path(source):
        name = Path(source).stem if is_saved else Path(source).absolute().name
    elif is_saved:
        name = "predictions"
    else:
        name = getattr(source, "__name__", type(source).__name__).strip("<>")
    return Method(name, source, is_saved)


def _split_name_and_path(text: str) -> tuple[str, str] | None:
    """Split NAME=PATH. Both parts may contain "=", as in "Ours (k=1)=runs/lr=0.1"."""
    splits = [(text[:index], text[index + 1 :]) for index in range(1, len(text) - 1) if text[index] == "="]
    if not splits or Path(text).exists():
        return None
    for name, path in splits:
        if Path(path).exists() or _is_bundled(path):
            return name, path
    # A hub repository, or a mistyped path that the error should name.
    return next(((name, path) for name, path in reversed(splits) if Path(name).name == name), None)


def _is_bundled(model: object) -> bool:
    return isinstance(model, str) and model.isidentifier() and get_bundled_model_directory(model).is_dir()
