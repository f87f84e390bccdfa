"""Translation of library messages for the command line."""

import re
import shlex
from collections.abc import Collection

# `keyword` or `keyword=value`, as described in `sgtool.errors`.
_KEYWORD_PATTERN = re.compile(r"`([a-z][a-z_]*)(?:=([^`]*))?`")
_FLAG_NAMES = {"photo_folders": "photos"}  # keywords whose flag is another word


def format_for_cli(message: str) -> str:
    """Replace each keyword in backticks that is also a command-line flag by that flag."""
    if not _KEYWORD_PATTERN.search(message):
        return message
    flags = _list_flags()
    return _KEYWORD_PATTERN.sub(lambda match: _format_flag(match, flags), message)


def _format_flag(match: re.Match[str], flags: Collection[str]) -> str:
    name, value = _FLAG_NAMES.get(match[1], match[1]).replace("_", "-"), match[2]
    if f"--{name}" not in flags:
        return match[0]
    if value in (None, "True"):
        return f"--{name}"
    if value == "False":
        return f"--no-{name}"
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = shlex.quote(value[1:-1])
    return f"--{name} {value}"


def _list_flags() -> set[str]:
    import typer

    from sgtool.cli import app

    commands = typer.main.get_group(app).commands.values()
    return {flag for command in commands for parameter in command.params for flag in parameter.opts}
