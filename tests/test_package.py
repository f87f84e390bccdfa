import sgtool


def test_dir_lists_the_public_api():
    assert [name for name in dir(sgtool) if not name.startswith("_")] == sorted(sgtool.__all__)
