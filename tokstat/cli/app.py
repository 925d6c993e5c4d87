"""Builds the command line from the modules of the commands, and turns errors into exit codes."""

import errno
import os
import sys
from collections.abc import Container, Iterable, Sequence
from contextlib import ExitStack
from functools import wraps
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from tokstat._version import __version__
from tokstat.cli.config import configurable
from tokstat.cli.options import Command, flag
from tokstat.cli.printing import print_message
from tokstat.errors import TokstatError, out_of_memory
from tokstat.files import name_stdout_in_errors
from tokstat.text import with_public_urls

_LARGE_BYTES = 16 << 20


def _hide_python_types(parameters: Iterable[Any]) -> None:
    """Recent releases of typer print `<bool>` after its own flags, and `<list[str]>` after an argument."""
    for one in parameters:
        if one.param_type_name == "argument" or one.is_flag:
            one.display_type_rich = lambda ctx: None


class _Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_python_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def invoke(self, ctx: Any) -> Any:
        name_stdout_in_errors()
        try:
            try:
                return super().invoke(ctx)
            finally:
                _flush_stdout()
        except TokstatError as error:
            _fail(error)
        except KeyboardInterrupt:
            sys.stderr.write("\nInterrupted.\n")
            raise typer.Exit(130) from None
        except MemoryError:
            pass  # Reported below, once the traceback has let go of what filled the memory.
        except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
            _discard_stdout()
            raise typer.Exit(141) from None
        except OSError as error:
            if error.errno != errno.ENOMEM:
                _fail(f"{error.filename or 'input or output'}: {error.strerror or error}.")
        except Exception as error:
            if hasattr(error, "format_message"):  # A usage error, which typer prints with the value given.
                vars(error).update(with_public_urls(vars(error)))
            raise
        _fail(out_of_memory())


class _Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_python_types(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A trainer's command after `--` becomes the values of --trainer-command."""
        if "--" in args and any(one.name == "trainer_command" for one in self.params):
            from tokstat.trainers.commands import is_command

            if is_command(words := args[args.index("--") + 1 :]):
                args = args[: args.index("--")] + [f"--trainer-command={word}" for word in words]
        return super().parse_args(ctx, args)


def _flush_stdout() -> None:
    try:
        sys.stdout.flush()
    except TokstatError:
        _discard_stdout()
        raise


def _discard_stdout() -> None:
    """Otherwise Python tries to flush it once more at exit, and prints the error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: object) -> NoReturn:
    print_message(f"Error: {message}")
    raise typer.Exit(2)


def _with_head_start(command: Command) -> Command:
    """For a large local input, workers start before this process has loaded what plans their work."""

    @wraps(command)
    def started(**given: Any) -> None:
        all_here = "workers" in given and not any(map(given.get, ("max_samples", "shard", "scheduler")))
        size = sum(os.path.getsize(path) for path in given.get("paths") or () if os.path.isfile(path))
        with ExitStack() as stack:
            if all_here and size > _LARGE_BYTES and (given["workers"] is None or given["workers"] > 1):
                from tokstat.run.pool import head_start

                stack.enter_context(head_start(given["workers"]))
            command(**given)

    return started


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tokstat {__version__}")
        raise typer.Exit


_VERSION = flag("--version", help="Print the version.", callback=_print_version, is_eager=True)


def _root(version: Annotated[bool, _VERSION] = False) -> None:
    """The exact token lengths of a training dataset, as the model will see them."""


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *(line.replace("[", "\\[") for line in lines)])


def build_app(names: Sequence[str], wanted: Container[str]) -> typer.Typer:
    """Commands that are not wanted are only listed: typer takes long over each option."""
    app = typer.Typer(
        name="tokstat",
        cls=_Group,
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog=_examples(
            "tokstat analyze data.jsonl -m Qwen/Qwen3-8B", "tokstat expand data.jsonl:42 -m Qwen/Qwen3-8B"
        ),
    )
    modules = {name: import_module(f"tokstat.cli.{name}") for name in names}
    commands = {name: getattr(module, name) for name, module in modules.items()}
    for name, module in modules.items():
        register = app.command(
            name, cls=_Command, help=commands[name].__doc__, epilog=_examples(*module.EXAMPLES)
        )
        register(
            configurable(name, commands | {name: _with_head_start(commands[name])})
            if name in wanted
            else lambda: None
        )
    return app
