from tests.cached_command import reuse_command  # noqa: F401
