"""One table of queries, query_cases.toml, tests both the command and the web page's query engine."""

import json
import random
import re
import shutil
import subprocess
import tomllib
from itertools import permutations
from pathlib import Path

import msgspec
import pytest

from sgtool import search
from sgtool.io.graph_files import write_graph_file
from sgtool.retrieval.lexicon import Lexicon
from sgtool.retrieval.page_language import build_page_language
from sgtool.retrieval.suggestions import parse_query
from sgtool.retrieval.syntax import QueryError, format_formula
from sgtool.visualization.page import build_query_script
from tests.retrieval.graphs import create_graph

TABLE = tomllib.loads(Path(__file__).with_name("query_cases.toml").read_text("utf-8"))


def parse_graph(image, description):
    """Parse "labels | relations | tags", such as "person, horse:brown | 0 ride 1 | beach"."""
    labels, relations, tags = (
        [*map(str.strip, part.split(","))] for part in f"{description}||".split("|")[:3]
    )
    matches = [re.fullmatch(r"(\d+) (.+) (\d+)", text) for text in relations if text]
    triplets = [(int(match[1]), match[2], int(match[3])) for match in matches]
    return create_graph(image, filter(None, labels), *triplets, tags=tuple(filter(None, tags)))


GRAPHS = [parse_graph(*item) for item in TABLE["graphs"].items()]


def get_expected_images(query):
    """A list of images that starts with "not" stands for all other images."""
    names = TABLE["hits"][query].split()
    assert set(names) <= {"not", *TABLE["graphs"]}
    return [image for image in TABLE["graphs"] if (image in names) != ("not" in names)]


def run_in_page(graphs, queries):
    if not shutil.which("node"):
        pytest.skip("needs Node.js on the PATH")
    request = {
        "script": build_query_script(),
        "language": build_page_language(graphs),
        "graphs": graphs,
        "queries": queries,
    }
    command = ["node", Path(__file__).with_name("run_queries.js")]
    return dict(
        zip(
            queries,
            json.loads(subprocess.check_output(command, input=msgspec.json.encode(request))),
            strict=True,
        )
    )


@pytest.fixture(scope="module")
def collection_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "graphs.jsonl"
    write_graph_file(GRAPHS, path)
    return path


@pytest.fixture(scope="module")
def page_results():
    return run_in_page(GRAPHS, [*TABLE["hits"], *TABLE["refusals"]])


def test_command_gives_the_expected_full_hits(cli, collection_path):
    def get_full_hits(query):
        hits = json.loads(cli("search", "--top", len(GRAPHS), "--json", "--", collection_path, query).out)
        return [hit["image"] for hit in hits if hit["score"] == 1]

    actual = {query: get_full_hits(query) for query in TABLE["hits"]}
    assert actual == {query: get_expected_images(query) for query in TABLE["hits"]}


def test_page_gives_the_expected_full_hits(page_results):
    actual = {query: page_results[query].get("images") for query in TABLE["hits"]}
    assert actual == {query: get_expected_images(query) for query in TABLE["hits"]}


def test_command_refuses_with_the_nearest_valid_query(cli, collection_path):
    def get_suggestion(query):
        run = cli("search", "--", collection_path, query, status=1)
        (line,) = run.err.splitlines()
        assert "cannot read the query" in line and not run.out
        match = re.search("nearest valid query is '(.*?)'", line)
        return match[1] if match else ""

    assert {query: get_suggestion(query) for query in TABLE["refusals"]} == TABLE["refusals"]


def test_page_refuses_with_the_nearest_valid_query(page_results):
    assert {query: page_results[query]["suggestion"] or "" for query in TABLE["refusals"]} == TABLE[
        "refusals"
    ]


def test_page_agrees_with_search_on_random_queries():
    generator = random.Random(0)
    labels = ["man", "Woman", "person", "dog", "bike", "traffic light", "hat"]
    predicates = ["ride", "sit on", "on", "next to", "wear", "under"]
    graphs = []
    for index, object_count in enumerate([1, 2, 3, 4, 5] * 4):
        objects = [generator.choice(labels) + generator.choice(["", ":red"]) for _ in range(object_count)]
        pairs = generator.sample(list(permutations(range(object_count), 2)), 2 * object_count - 2)
        relations = [(subject, generator.choice(predicates), target) for subject, target in pairs]
        graphs.append(create_graph(str(index), objects, *relations, tags=("beach",) * (index % 3 == 0)))
    phrases = {
        "N": "people|a person|man|person 2|Dogs|red bicycle|traffic lights|*|* 1|yak|two people|2 *|"
        "something|hat|beach|exactly one dog|at most 1 man|another dog|red|animal",
        "V": "is riding|sits on|on|beside|*|not on|doesn't ride|ride or on|pat by|with|without|above|in|has|"
        "ridden by|that is on|who wears",
    }
    templates = (
        "N|N, N|N or N|no N|N V|V N|V|N V N|N V N|N V no N|no N V N|N V N or N|N V N and N|N V N, N V N|"
        "N V N or N V N|N V N and V N|N V N or V N|N V N V N|N and N?|N and N V N|not (N and N)|"
        "N V N but no N|N -N|N V each other|N, N, or N|N with N on it|N V N that is not red"
    )
    queries = [
        re.sub("[NV]", lambda slot: generator.choice(phrases[slot[0]].split("|")), template)
        for template in templates.split("|") * 7
    ]
    lexicon = Lexicon()
    for graph in graphs:
        lexicon.add_graph(graph)

    def run_in_python(query):
        try:
            text = format_formula(parse_query(query, lexicon))
        except QueryError:
            return None
        return text, [hit.graph.image for hit in search(graphs, query, len(graphs)) if hit.score == 1]

    results = run_in_page(graphs, queries)
    actual = {
        query: (row["text"], row["images"]) if "text" in row else None for query, row in results.items()
    }
    assert actual == {query: run_in_python(query) for query in queries}
    assert sum(bool(row.get("images")) for row in results.values()) > len(results) / 3
