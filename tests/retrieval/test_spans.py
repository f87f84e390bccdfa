import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgtool import Relation, SceneGraph, SceneObject, SgtoolError, search, search_stream
from sgtool.io.graph_files import encode_graph, write_graph_file
from tests.retrieval.graphs import create_graph

QUERY = "person without helmet"


def create_frames(video, *unprotected_ids, tracked=True):
    """Two frames a second of people 7 and 9. Each text has the ids of those without a helmet."""
    for number, ids in enumerate(unprotected_ids):
        people = [7, 9] if number % 2 else [9, 7]
        objects = [*(SceneObject("person", id=i if tracked else None) for i in people), SceneObject("helmet")]
        relations = [Relation(index, "wear", 2) for index, i in enumerate(people) if str(i) not in ids]
        yield SceneGraph(image=video, time=number / 2, objects=objects, relations=relations)


def test_each_tracked_subject_has_its_own_spans(cli, tmp_path):
    write_graph_file(
        [*create_frames("a.mp4", "", "7", "79", "79", "9", "", "7"), *create_frames("b.mp4", "7", "7")],
        path := tmp_path / "v.jsonl",
    )
    lines = [
        "100%  a.mp4 from 0.5 to 1.5 s  person #7",
        "100%  a.mp4 from 1.0 to 2.0 s  person #9",
        "100%  a.mp4 at 3.0 s  person #7",
        "100%  b.mp4 from 0.0 to 0.5 s  person #7",
    ]
    for top in 1, 2, 10:
        assert cli("search", path, "person not wear helmet", "--top", top).out.splitlines() == lines[:top]
    first, *_ = json.loads(cli("search", path, "person wear helmet", "--json").out)
    assert (first["time"], first["end"], first["subjects"]) == (0, 0.5, ["person #9"])


def test_frames_without_ids_still_give_spans():
    hits = search(create_frames("a.mp4", "7", "9", "", "9", tracked=False), "person not wear helmet")
    assert [(hit.graph.time, hit.end) for hit in hits] == [(0, 0.5), (1.5, 1.5)]


@given(
    st.lists(st.sampled_from(["", "7", "9", "79"]), max_size=12),
    st.sampled_from([0, 0.5, 1.5]),
    st.integers(1, 3),
)
def test_min_duration_equals_filtering_all_spans(unprotected_ids, min_duration, top):
    frames = list(create_frames("a.mp4", *unprotected_ids))
    expected = [hit for hit in search(frames, QUERY, 100) if hit.end - hit.graph.time >= min_duration]
    assert search(frames, QUERY, top, min_duration=min_duration) == expected[:top]
    streamed = [(hit.index, hit.subjects, hit.end) for hit in search_stream(frames, QUERY, min_duration)]
    assert streamed == [(hit.index, hit.subjects, hit.graph.time + min_duration) for hit in expected]


def test_min_duration_is_refused_for_images():
    with pytest.raises(SgtoolError, match="applies to video frames"):
        search([create_graph("a.jpg", ["person"])], QUERY, min_duration=1)


def test_stream_yields_only_full_hits_and_does_not_read_ahead():
    graphs = iter(
        [
            create_graph("partial.jpg", ["person", "horse"]),
            create_graph("full.jpg", ["person", "horse"], (0, "ride", 1)),
            create_graph("unread.jpg", []),
        ]
    )
    assert next(search_stream(graphs, "person riding a horse")).graph.image == "full.jpg"
    assert next(graphs).image == "unread.jpg"


def test_stream_requires_quotes_around_an_unknown_word():
    graphs = [create_graph("a.jpg", ["rigger", "lanyard"]), create_graph("b.jpg", ["rigger"])]
    with pytest.raises(SgtoolError, match="double quotes"):
        search_stream(graphs, "rigger without lanyard")
    assert [hit.index for hit in search_stream(graphs, '"riggers" without "lanyard"')] == [1]


def test_command_prints_a_hit_while_stdin_is_open():
    command = [sys.executable, "-m", "sgtool", "-q", "search", "-", QUERY, "--min-duration", "1"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        process.stdin.writelines(map(encode_graph, create_frames("cam", "9", "7", "7", "7")))
        process.stdin.flush()
        assert process.stdout.readline() == b"100%  cam from 0.5 to 1.5 s  person #7\n"
        output, errors = process.communicate(b'{"objects": [')
    assert (output, process.returncode) == (b"", 1)
    assert errors.startswith(b"error: stdin, line 5") and len(errors.splitlines()) == 1


def test_stream_refuses_an_output_file(cli, tmp_path):
    assert "redirect" in cli("search", "-", QUERY, "-o", tmp_path / "hits.html", status=2).err
