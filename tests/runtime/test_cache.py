import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sgtool.runtime.cache import get_or_create_entry


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SGTOOL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_concurrent_misses_create_the_entry_once(cache):
    calls = []

    def create_content():
        calls.append(time.sleep(0.2))
        return b"network"

    with ThreadPoolExecutor(2) as pool:
        assert (
            list(pool.map(lambda _: get_or_create_entry("entry", create_content), range(2)))
            == [b"network"] * 2
        )
    assert len(calls) == 1


def test_killed_writer_leaves_no_temporary_file(cache):
    script = (
        "import os, pathlib; from sgtool.runtime.cache import get_or_create_entry;"
        "pathlib.Path.replace = lambda *_: os._exit(9); get_or_create_entry('entry', lambda: b'half')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert list(cache.glob(".*part*"))
    assert get_or_create_entry("entry", lambda: b"whole") == b"whole"
    assert not list(cache.glob(".*part*"))


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b[:6] + b"X" + b[7:], lambda b: b""])
def test_damaged_entry_is_recreated(cache, damage):
    get_or_create_entry("entry", lambda: b"network")
    (cache / "entry").write_bytes(damage((cache / "entry").read_bytes()))
    assert get_or_create_entry("entry", lambda: b"again") == b"again"


def test_unwritable_cache_still_returns_the_content(cache):
    cache.write_text("a file where the directory should be, which stops root too")
    assert [get_or_create_entry("networks/entry", lambda n=n: bytes([n])) for n in (1, 2)] == [b"\1", b"\2"]
