"""`sgtool graph`: print, draw or export saved graphs."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sgtool.structures.scene_graph import SceneGraph

_OUTPUT_HELP = (
    "A .png, .svg, .pdf, .html, .mp4, .txt, .dot, .graphml, .nodelink.json, .csv, .parquet, .json or "
    ".jsonl file; with {name} in it, one file per graph. By default, a table is printed."
)


def _filter_option(help_text: str, **settings: Any) -> Any:
    return Option(help=help_text, rich_help_panel="Filters", **settings)


def _truth_option(help_text: str) -> Any:
    return Option(help=help_text, rich_help_panel="Ground truth")


def command(
    file: Annotated[Path, Argument(help="A .json or .jsonl file of graphs, or a dataset directory.")],
    output: Annotated[Path | None, Option("--output", "-o", help=_OUTPUT_HELP)] = None,
    photos: Annotated[
        list[Path] | None, Option(exists=True, file_okay=False, help="A directory that contains the images.")
    ] = None,
    photo: Annotated[bool, Option(help="Show the image with its boxes beside the graph.")] = True,
    image: Annotated[
        list[str] | None, _filter_option("Only this image: a name, or a pattern with *.")
    ] = None,
    first: Annotated[int | None, _filter_option("Only the first N graphs.", min=1)] = None,
    top: Annotated[
        int | None, _filter_option("Only the first N relations of each graph, as in `detect`.", min=0)
    ] = None,
    min_score: Annotated[float | None, _filter_option("Only relations with at least this score.")] = None,
    predicates: Annotated[str | None, _filter_option('Only these predicates: "on,wear".')] = None,
    involving: Annotated[
        str | None, _filter_option("Only relations whose subject or object has one of these labels.")
    ] = None,
    objects: Annotated[str | None, _filter_option('Only objects with these labels: "person,horse".')] = None,
    min_object_score: Annotated[
        float | None, _filter_option("Only objects with at least this score.")
    ] = None,
    truth: Annotated[
        Path | None, _truth_option("Mark correct, wrong and missed relations against this file or dataset.")
    ] = None,
    split: Annotated[str | None, _truth_option("The split of the dataset.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")] = False,
) -> None:
    """Print, draw or export saved graphs."""
    from sgtool.datasets.collection import GraphCollection
    from sgtool.datasets.dataset import load_dataset
    from sgtool.utils.files import check_output_path
    from sgtool.visualization.output_paths import check_format, is_output_pattern
    from sgtool.visualization.selection import select_by_image, warn_on_unknown_names
    from sgtool.visualization.terminal import print_graphs
    from sgtool.visualization.writer import write_graphs

    inputs = [file, truth] if truth else [file]
    if output:  # fail before reading a large input
        check_format(output)
        check_output_path(output, inputs, overwrite)
    collection = GraphCollection(file, split)
    inputs.append(collection.file or file)
    trusted_directories, search_directories = photos or [], list(collection.image_directories)

    graphs: Iterable[SceneGraph] = islice(select_by_image(collection, image) if image else collection, first)
    if objects or involving or predicates:
        graphs = warn_on_unknown_names(graphs, f"{objects or ''},{involving or ''}", predicates or "")
    filter_by_name = partial(SceneGraph.filter, objects=objects, involving=involving, predicates=predicates)
    graphs = map(
        partial(filter_by_name, top=top, min_score=min_score, min_object_score=min_object_score), graphs
    )

    if truth:
        from sgtool.evaluation.marking import mark_graphs

        dataset = load_dataset(truth, split)
        inputs.append(dataset.file or truth)
        ground_truth = map(filter_by_name, dataset.get_source_graphs())
        directories = [*trusted_directories, *search_directories]
        graphs = mark_graphs(graphs, ground_truth, directories, dataset.image_directories)
        search_directories += dataset.image_directories

    if not output:
        return print_graphs(graphs)
    check_output_path(output, inputs, overwrite)  # a dataset's annotation file is known only after loading
    write_graphs(
        list(graphs) if is_output_pattern(output) else graphs,  # a list's paths are all validated first
        output,
        photo_folders=trusted_directories,
        search_directories=search_directories,
        photo=photo,
        overwrite=overwrite,
        inputs=inputs,
    )
