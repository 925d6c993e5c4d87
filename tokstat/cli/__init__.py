"""The `tokstat` command. Each subcommand's module imports what it needs only when it runs."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Container
from functools import wraps
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

from tokstat._version import __version__
from tokstat.cli.config import configurable
from tokstat.cli.options import Command
from tokstat.errors import TokstatError
from tokstat.text import printable

_COMMANDS = ("analyze", "expand", "check", "filter", "compare", "merge", "stream")


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *(line.replace("[", "\\[") for line in lines)])


def _fail(message: str) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.write(f"Error: {printable(message, keep_lines=True)}\n")
    raise typer.Exit(2)


def _guarded(command: Command) -> Command:
    @wraps(command)
    def guarded(**given: Any) -> None:
        try:
            command(**given)
        except TokstatError as error:
            _fail(str(error))
        except KeyboardInterrupt:
            sys.stderr.write("\nInterrupted.\n")
            raise typer.Exit(130) from None
        except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None
        except OSError as error:
            _fail(f"{error.filename or 'input or output'}: {error.strerror or error}.")

    return guarded


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tokstat {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, metavar="", help="Print the version."
        ),
    ] = False,
) -> None:
    """The exact token lengths of a training dataset, as the model will see them."""


def _build(wanted: Container[str] = _COMMANDS) -> typer.Typer:
    """Commands that are not wanted are only listed: typer takes long over each option."""
    app = typer.Typer(
        name="tokstat",
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog=_examples(
            "tokstat analyze data.jsonl -m Qwen/Qwen3-8B", "tokstat expand data.jsonl:42 -m Qwen/Qwen3-8B"
        ),
    )
    modules = {name: import_module(f"tokstat.cli.{name}") for name in _COMMANDS}
    commands = {name: getattr(module, name) for name, module in modules.items()}
    for name, module in modules.items():
        register = app.command(name, help=commands[name].__doc__, epilog=_examples(*module.EXAMPLES))
        register(_guarded(configurable(name, commands)) if name in wanted else lambda: None)
    return app


def main() -> None:
    # As an exception, a termination removes unfinished outputs and stops the workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy starts faster, and we multiply no matrices.
    # Imports make many objects and no garbage, and the last collection frees what the exit frees anyway.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    _build(_COMMANDS if "_TOKSTAT_COMPLETE" in os.environ else sys.argv[1:])(prog_name="tokstat")
