"""The `sgtool` command. Each subcommand's module parses options, calls one public function and prints.

Subcommands import their implementation when they run, so that none loads another's libraries.
"""

import io
import logging
import os
import sys
from typing import Annotated, TextIO

import typer

from sgtool import __version__
from sgtool.cli import convert, detect, evaluate, export, graph, search, serve, similarity, train
from sgtool.cli.messages import format_for_cli
from sgtool.cli.options import SingleValueCommand
from sgtool.errors import SgtoolError
from sgtool.utils.terminal import escape_control_characters

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("detect")(detect.command)
app.command("graph")(graph.command)
app.command("eval", cls=SingleValueCommand)(evaluate.command)
app.command("train")(train.command)
app.command("similarity")(similarity.command)
app.command("search")(search.command)
app.command("convert", cls=SingleValueCommand)(convert.command)
app.command("export", cls=SingleValueCommand)(export.command)
app.command("serve", cls=SingleValueCommand)(serve.command)

logger = logging.getLogger("sgtool")


class _StderrHandler(logging.Handler):
    """Prints each record as one line, with keywords shown as flags."""

    has_logged_error = False

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        self.has_logged_error |= record.levelno >= logging.ERROR
        try:
            print(prefix + escape_control_characters(format_for_cli(record.getMessage())), file=sys.stderr)
        except BrokenPipeError:  # a closed stderr does not stop the command
            _redirect_to_null(sys.stderr)


def _redirect_to_null(stream: TextIO) -> None:
    """Detach a broken stream, so that the flush at interpreter exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"sgtool {__version__}")
        raise typer.Exit


@app.callback()
def _configure_logging(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="No progress or notes on stderr.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn images into scene graphs; train, evaluate, draw, compare and search them."""
    logger.setLevel(logging.WARNING if quiet else logging.INFO)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line `arguments`, by default `sys.argv[1:]`, and exit with its status."""
    handler = _StderrHandler()
    logger.handlers, logger.propagate = [handler], False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels outside its encoding
    try:
        try:
            app(arguments, prog_name="sgtool")
        finally:
            sys.stdout.flush()
    except (SystemExit, BrokenPipeError) as exception:
        # A reader that closes the pipe early, such as `head`, is not a failure.
        # Typer and rich would exit with 1.
        if not isinstance(exception, BrokenPipeError) and not isinstance(
            exception.__context__, BrokenPipeError
        ):
            raise
        _redirect_to_null(sys.stdout)
        sys.exit(int(handler.has_logged_error))
    except SgtoolError as error:
        logger.error("%s", error)
        sys.exit(1)
    except OSError as error:
        logger.error(
            "%s: %s; check the path, its permissions and the free space",
            error.filename or "output",
            error.strerror or error,
        )
        sys.exit(1)
