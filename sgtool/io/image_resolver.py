"""Decide which image file, and which other graph, a graph belongs to.

Paths select the candidates and digests decide among them. `ImageResolver` maps a graph to a file, and
`ImageIndex` maps it to a graph of another collection.
"""

# These functions run once per image of a dataset, where pathlib takes several times as long as os.path.
# ruff: noqa: PTH100, PTH113, PTH116, PTH118, PTH122, PTH208

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path

from msgspec.structs import replace

from sgtool.errors import SgtoolError
from sgtool.structures.scene_graph import SceneGraph
from sgtool.utils.files import StrPath, compute_digest, get_file_state, is_path

_IndexKey = tuple[str, float | None]  # a lookup key of an image, and the time in seconds

IMAGE_SUBDIRECTORIES = ("", "images", "photos")  # of an annotation file's directory

_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}$")
_COCO_FILE_STEM = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})")
_TIME_DECIMALS = 3
# Key prefixes. No file name contains a null character, so these cannot collide with a path.
_EXACT_PATH, _NUMBERED_FILE, _BARE_ID = "\0path:", "\0file:", "\0id:"


class ExternalDirectory(Path):
    """A search directory outside the dataset, such as a sibling or a link's target. It authorizes no file."""


class ImageResolver:
    """Find the files that the `image` fields of a collection of graphs refer to.

    A graph file may come from anyone, and a drawing may go to anyone. Any file may be read for training or
    evaluation, but only an *authorized* one may be embedded in an output or have its digest written there:

    - a file whose digest the graph states, which proves that the graph's author had it;
    - a file under one of `trusted_directories`;
    - a file whose real path is under one of `search_directories`, unless `image` starts with `..`. Graphs in
      memory have no such directory, and use the working directory.

    Args:
        search_directories: Directories that come with the graphs, such as that of their file.
        trusted_directories: Directories that the user named. They are searched first.
        images: The `image` of every graph of the collection. A file that is found by the end of a path
            is not used if another of these paths has the same end.
    """

    def __init__(
        self,
        search_directories: Sequence[StrPath] = (),
        trusted_directories: Sequence[StrPath] = (),
        images: Iterable[str | None] = (),
    ) -> None:
        self._search_directories = list(search_directories)
        self._trusted_directories = [Path(directory) for directory in trusted_directories]
        self._directories = [os.fspath(path) for path in (*trusted_directories, *search_directories)]
        self._unindexed_images = list(images)  # indexed on the first inexact match; most datasets have none
        self._indexed_images: set[str] = set()
        self._file_names_by_tail: defaultdict[str, list[str]] = defaultdict(list)

    def add_images(self, images: Iterable[str | None]) -> None:
        """Register the `image` of further graphs of the collection."""
        self._unindexed_images.extend(images)

    def find_file(self, image: str | None, digest: str | None = None) -> Path | None:
        """Return the best file for a graph's `image` and `digest`, authorized or not, or None."""
        return next(self.iter_files(image, digest), None)

    def find_authorized_file(self, image: str | None, digest: str | None = None) -> Path | None:
        """Return the best authorized file for a graph's `image` and `digest`, or None."""
        files = self.iter_files(image, digest)
        return next((file for file in files if self.is_authorized(file, image, digest)), None)

    def iter_files(self, image: str | None, digest: str | None = None) -> Iterator[Path]:
        """Yield the files that match: first by the whole path, then by ever shorter tails of it."""
        if not image:
            return
        directories = self._directories
        if digest:  # as after `detect images -o out/a.jsonl`; only a digest identifies a file up there
            directories = [*directories, *(os.path.join(directory, "..") for directory in directories)]
        exact_files = []
        for file in _iter_exact_files(image, directories):
            exact_files.append(file)
            if not digest or compute_digest(file) == digest:
                yield Path(file)

        expected_digests = {digest} if digest else set(map(compute_digest, exact_files))
        parents = normalize_separators(image).split("/")[:-1]
        for start, tail in enumerate(_list_path_tails(image)):
            subdirectory = "/".join(parents[start:])
            roots = [*directories, "."] if subdirectory or digest else directories
            existing = list(filter(os.path.isdir, (os.path.join(root, subdirectory) for root in roots)))
            for directory in existing:
                files = _list_same_name_files(directory, image)
                if expected_digests:
                    yield from (file for file in files if compute_digest(file) in expected_digests)
                elif len(files) == 1 and not self._is_ambiguous(files[0], image, tail):
                    yield files[0]
            # Once the image's own directory exists, a file of that name elsewhere is another image.
            if existing and not expected_digests:
                return

    def is_authorized(self, file: Path, image: str | None, digest: str | None = None) -> bool:
        """Return whether `file`, which `iter_files(image, digest)` yielded, may be embedded in an output."""
        if digest:
            return True
        # Symbolic links are followed in the directories that the user named.
        for directory in self._trusted_directories:
            if file.is_relative_to(directory) and ".." not in file.relative_to(directory).parts:
                return True
        roots = [directory.resolve() for directory in self._trusted_directories]
        # This depends on the text of `image` alone, so copying a graph elsewhere cannot change the result.
        if not _starts_with_parent(image or ""):
            roots += self._implicit_roots
        return any(map(file.resolve().is_relative_to, roots))

    def relocate_graph(self, graph: SceneGraph, output_directory: Path) -> SceneGraph:
        """Return `graph` with an `image` that leads to its file from `output_directory`.

        An authorized file's digest is added. Any other file gets no digest and a path that starts with
        `..`, so that it can still be read and is still not authorized. Without a file, nothing changes.
        """
        authorized_file = self.find_authorized_file(graph.image, graph.digest)
        if not (file := authorized_file or self.find_file(graph.image, graph.digest)):
            return graph
        start = output_directory.resolve()
        image = Path(os.path.relpath(file.parent.resolve() / file.name, start)).as_posix()
        if authorized_file:
            return replace(graph, image=image, digest=compute_digest(file))
        return replace(graph, image=image if _starts_with_parent(image) else f"../{start.name}/{image}")

    def iter_copies(self, graphs: Iterable[SceneGraph], output_directory: Path) -> Iterator[SceneGraph]:
        """Yield `graphs` for a file in `output_directory`, whose location must not authorize further files.

        A graph is relocated if its unchanged `image` would authorize an unauthorized file from there.
        """
        output_resolver = ImageResolver([output_directory / name for name in IMAGE_SUBDIRECTORIES])
        for graph in graphs:
            gains_file = (
                not graph.digest
                and output_resolver.find_authorized_file(graph.image)
                and not self.find_authorized_file(graph.image)
            )
            yield self.relocate_graph(graph, output_directory) if gains_file else graph

    @cached_property
    def _implicit_roots(self) -> list[Path]:
        return [
            Path(directory).resolve()
            for directory in self._search_directories or ["."]
            if not isinstance(directory, ExternalDirectory)
        ]

    def _is_ambiguous(self, file: Path, image: str, tail: str) -> bool:
        """Return whether another image of the collection matches `file` by `tail` at least as well."""
        images, self._unindexed_images = self._unindexed_images, []
        for path in map(normalize_separators, filter(None, [*images, image])):
            if path not in self._indexed_images:
                self._indexed_images.add(path)
                for path_tail in _list_path_tails(path):
                    self._file_names_by_tail[path_tail].append(_get_file_name(path))
        file_names = self._file_names_by_tail[tail]
        if file.name == _get_file_name(image):
            return file_names.count(file.name) > 1
        return len(file_names) > 1


class ImageIndex:
    """Find the graph of an image in a collection.

    A graph without a digest is given that of the file at its path, if there is one.

    Args:
        graphs: The collection.
        source: Names the collection in error messages.
        directories: Where the collection's relative paths start, besides the working directory.
    """

    def __init__(
        self, graphs: Iterable[SceneGraph], source: object = "the graphs", directories: Sequence[StrPath] = ()
    ) -> None:
        self.graphs = list(graphs)
        self.directories = directories
        self._source = source
        self._graphs_by_key: defaultdict[_IndexKey, list[SceneGraph]] = defaultdict(list)
        self._digest_groups: dict[_IndexKey, dict[str | None, list[SceneGraph]]] = {}
        for graph in self.graphs:
            time = _round_time(graph.time)
            for key in _iter_lookup_keys(graph.image, is_query=False):
                self._graphs_by_key[key, time].append(graph)

    def has_name(self, image: str) -> bool:
        """Return whether any graph without a time has this image's name."""
        return self._find_best_key(image, None) is not None

    def find_by_name(self, image: str | None, time: float | None = None) -> SceneGraph | None:
        """Return the graph whose path shares the longest tail with `image`, or None if several do.

        Raises:
            SgtoolError: Several graphs have exactly this path and time.
        """
        if not (key := self._find_best_key(image, time)):
            return None
        graphs = self._graphs_by_key[key]
        if len(graphs) == 1:
            return graphs[0]
        if graphs[0].image and key[0].startswith(_EXACT_PATH):
            raise SgtoolError(
                f"{self._source}: {len(graphs)} graphs name image {graphs[0].image!r}; keep one"
            )
        return None

    def find_match(self, graph: SceneGraph, directories: Sequence[StrPath] = ()) -> SceneGraph | None:
        """Return the graph of the same image as `graph`, whose relative path starts in `directories`.

        Different digests never match, and an equal digest resolves a tie between names.

        Raises:
            SgtoolError: As `find_by_name`.
        """
        if not (best_key := self._find_best_key(graph.image, graph.time)):
            return None
        query_file = _find_digest_source(graph, directories)
        if not (graph.digest or query_file):
            return self.find_by_name(graph.image, graph.time)

        closest, *tied = self._graphs_by_key[best_key]
        if not tied:  # these cases need no file to be read
            indexed_file = _find_digest_source(closest, self.directories)
            if not (closest.digest or indexed_file):
                return closest
            if query_file and indexed_file and get_file_state(query_file) == get_file_state(indexed_file):
                return closest

        digest = graph.digest or compute_digest(query_file)
        for key in self._iter_keys(graph.image, graph.time):
            if len(matches := self._group_by_digest(key).get(digest, [])) == 1:
                return matches[0]
        closest_digests = self._group_by_digest(best_key)
        if digest in closest_digests or None in closest_digests:
            return self.find_by_name(graph.image, graph.time)
        return None

    def _find_best_key(self, image: str | None, time: float | None) -> _IndexKey | None:
        return next(self._iter_keys(image, time), None)

    def _iter_keys(self, image: str | None, time: float | None) -> Iterator[_IndexKey]:
        time = _round_time(time)
        for key in _iter_lookup_keys(image, is_query=True):
            if (key, time) in self._graphs_by_key:
                yield key, time

    def _group_by_digest(self, key: _IndexKey) -> dict[str | None, list[SceneGraph]]:
        if key not in self._digest_groups:
            groups = self._digest_groups[key] = {}
            for graph in self._graphs_by_key[key]:
                digest = graph.digest or compute_digest(_find_digest_source(graph, self.directories))
                groups.setdefault(digest, []).append(graph)
        return self._digest_groups[key]


def pair_graphs(first: ImageIndex, second: ImageIndex) -> list[tuple[SceneGraph, SceneGraph]]:
    """Pair the named graphs of two collections one to one, in the order of `first`.

    Each graph of a pair must find the other, so the pairs do not depend on the order of the arguments.
    """
    return [
        (graph, match)
        for graph in first.graphs
        if graph.image
        and (match := second.find_match(graph, first.directories))
        and first.find_match(match, second.directories) is graph
    ]


def find_exclusive_matches(
    graphs: Sequence[SceneGraph], directories: Sequence[StrPath], index: ImageIndex
) -> list[SceneGraph | None]:
    """Return the match in `index` of each of `graphs`, whose relative paths start in `directories`.

    Several graphs of one path share their match. If different paths, such as cam1/0001.png and
    cam2/0001.png, find the same graph, only the path that this graph finds in turn keeps it.
    """
    matches = [index.find_match(graph, directories) for graph in graphs]
    claimants: defaultdict[int, dict[str | None, SceneGraph]] = defaultdict(dict)  # by match, then by path
    for graph, match in zip(graphs, matches, strict=True):
        claimants[id(match)][graph.image and normalize_separators(graph.image)] = graph

    def is_owner(graph: SceneGraph, match: SceneGraph) -> bool:
        if len(claimants[id(match)]) == 1 or (graph.digest and graph.digest == match.digest):
            return True
        competitors = ImageIndex(claimants[id(match)].values(), directories=directories)
        owner = competitors.find_match(match, index.directories)
        return owner is not None and owner.image == graph.image

    return [
        match if match and is_owner(graph, match) else None
        for graph, match in zip(graphs, matches, strict=True)
    ]


def matches_image_pattern(image: str, pattern: str) -> bool:
    """Return whether `pattern`, a file name, the tail of a path or a glob with `*`, selects `image`."""
    image, pattern = normalize_separators(image).casefold(), normalize_separators(pattern).casefold()
    if "*" in pattern:
        return fnmatchcase(f"/{image}", f"*/{pattern.lstrip('/')}")
    if "/" in image and "/" in pattern:
        return f"/{image}".endswith(f"/{pattern}") or f"/{pattern}".endswith(f"/{image}")
    return get_image_name(image) == get_image_name(pattern)


def get_image_name(image: str) -> str:
    """Return the file name without directory and suffix. COCO's file names reduce to their image id."""
    name = _FILE_SUFFIX.sub("", _get_file_name(image))
    coco_match = _COCO_FILE_STEM.fullmatch(name)
    return str(int(coco_match[1])) if coco_match else name


def get_search_directories(source: object) -> list[Path]:
    """Return the directory of a graph file, where its relative paths start. Graphs in memory have none."""
    return [Path(source).parent] if is_path(source) and os.path.isfile(source) else []


def normalize_separators(image: str) -> str:
    """Return the path with forward slashes and without a leading `./`."""
    return image.replace("\\", "/").removeprefix("./")


def _get_file_name(image: str) -> str:
    return normalize_separators(image).rpartition("/")[2]


def _starts_with_parent(image: str) -> bool:
    return posixpath.normpath(normalize_separators(image)).partition("/")[0] == ".."


def _list_path_tails(image: str) -> list[str]:
    """Return ["a/b/c", "b/c", "c"] for "a/B/c.jpg"."""
    parts = [*normalize_separators(image).casefold().split("/")[:-1], get_image_name(image).casefold()]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _iter_lookup_keys(image: str | None, is_query: bool) -> Iterator[str]:
    """Yield the keys of an image, the most specific first: its path, the tails of that, its number.

    A bare id such as 42 matches any file with that number, but 042.jpg and 42.jpg do not match each other:
    a query uses the prefix of the opposite kind.
    """
    path = normalize_separators(image or "")
    yield _EXACT_PATH + path
    id_prefix, file_prefix = (_NUMBERED_FILE, _BARE_ID) if is_query else (_BARE_ID, _NUMBERED_FILE)
    tails = _list_path_tails(path)
    yield from tails
    yield from filter(None, (_make_number_key(path, id_prefix), _make_number_key(tails[-1], file_prefix)))


def _make_number_key(text: str, prefix: str) -> str:
    return prefix + text.lstrip("0") if text.isdecimal() else ""


def _round_time(time: float | None) -> float | None:
    return None if time is None else round(time, _TIME_DECIMALS)


def _iter_exact_files(image: str, directories: Sequence[StrPath]) -> Iterator[str]:
    path = normalize_separators(image)
    return filter(os.path.isfile, (os.path.join(directory, path) for directory in (*directories, "")))


def _find_digest_source(graph: SceneGraph, directories: Sequence[StrPath]) -> str | None:
    """Return the file whose digest substitutes for the one that `graph` lacks."""
    if graph.digest or not graph.image:
        return None
    return next(_iter_exact_files(graph.image, directories), None)


def _list_same_name_files(directory: str, image: str) -> list[Path]:
    """Return the file with the image's file name, or else the files that differ in suffix or letter case."""
    if os.path.isfile(file := os.path.join(directory, _get_file_name(image))):
        return [Path(file)]
    listing = _index_directory(os.path.abspath(directory), os.stat(directory).st_mtime_ns)
    names = listing.get(get_image_name(image).casefold()) or listing.get(
        _make_number_key(image, _NUMBERED_FILE), []
    )
    return [Path(directory, name) for name in names]


@lru_cache(maxsize=256)
def _index_directory(directory: str, modification_time: int) -> dict[str, list[str]]:
    """Return image file names by image name and by number. `modification_time` invalidates the cache."""
    from sgtool.io.images import IMAGE_SUFFIXES  # imports Pillow

    listing: dict[str, list[str]] = {}
    for file_name in sorted(os.listdir(directory)):
        if os.path.splitext(file_name)[1].lower() in IMAGE_SUFFIXES:
            name = get_image_name(file_name).casefold()
            for key in filter(None, (name, _make_number_key(name, _NUMBERED_FILE))):
                listing.setdefault(key, []).append(file_name)
    return listing
