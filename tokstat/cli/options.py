"""The options that the commands share. Imports stay light here, for the sake of `--help`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

import typer

from tokstat.errors import TokstatError

Command = Callable[..., None]
TOKENIZER, TEMPLATE, INPUT, MEDIA, DECISIONS, SCALE = (
    "Tokenizer",
    "Chat template",
    "Input",
    "Media",
    "Decisions",
    "Scale",
)


def option(*flags: str, help: str, panel: str | None = None, metavar: str = "") -> Any:
    return typer.Option(*flags, help=help, rich_help_panel=panel, metavar=metavar, show_default=False)


Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH", help="Files, folders, globs or URLs; - is stdin.", show_default=False),
]
Json = Annotated[bool, option("--json", help="Print JSON and nothing else.")]
Output = Annotated[
    list[str] | None,
    option(
        "--output", "-o", metavar="FILE", help="Save the report: JSON, or .html or .md by suffix. Repeatable."
    ),
]
PerSample = Annotated[
    str | None,
    option("--per-sample", metavar="FILE", help="Save a row for each record: .jsonl, .csv or .parquet."),
]
Tokenizer = Annotated[
    str | None,
    option(
        "--tokenizer",
        panel=TOKENIZER,
        metavar="NAME",
        help="simple, tiktoken or transformers. Default: by --model.",
    ),
]
Model = Annotated[
    str | None,
    option(
        "--model",
        "-m",
        panel=TOKENIZER,
        metavar="MODEL",
        help="Hub id, folder, tokenizer.json, OpenAI model or encoding.",
    ),
]
Revision = Annotated[
    str | None, option("--revision", panel=TOKENIZER, metavar="REV", help="Branch, tag or commit on the Hub.")
]
TrustRemoteCode = Annotated[
    bool, option("--trust-remote-code", panel=TOKENIZER, help="Run the model's own Python code.")
]


def _shared(kind: Any, flag: str, panel: str, metavar: str, help: str) -> tuple[str, Any]:
    info = option(flag, help=help, panel=panel, metavar=metavar)
    return flag[2:].replace("-", "_"), Annotated[kind if kind is bool else kind | None, info]


_SHARED: dict[str, Any] = dict(
    [
        ("tokenizer", Tokenizer),
        ("model", Model),
        ("revision", Revision),
        ("trust_remote_code", TrustRemoteCode),
        _shared(
            Literal["template", "openai", "flat", "raw"],
            "--method",
            TOKENIZER,
            "METHOD",
            "template, openai, flat or raw. Default: by tokenizer.",
        ),
        _shared(
            Literal["auto", "reference"],
            "--engine",
            TOKENIZER,
            "ENGINE",
            "auto, or reference to audit the fast path.",
        ),
        _shared(str, "--chat-template", TEMPLATE, "FILE", "A Jinja template in the place of the model's."),
        _shared(list[str], "--template-arg", TEMPLATE, "K=V", "A template variable. Repeatable."),
        _shared(bool, "--add-generation-prompt", TEMPLATE, "", "End with the cue for a reply."),
        _shared(str, "--date", TEMPLATE, "DATE", "The date that templates print. Default: today."),
        _shared(
            str, "--think-tags", TEMPLATE, "OPEN,CLOSE", "Around inline reasoning. Default: <think>,</think>."
        ),
        _shared(str, "--format", INPUT, "SHAPE", "Force a record shape, such as sharegpt."),
        _shared(
            list[str],
            "--field",
            INPUT,
            "K=PATH",
            "Where messages, prompt, response, system, tools or text is.",
        ),
        _shared(str, "--records-key", INPUT, "PATH", "The list of records in a wrapper object."),
        _shared(str, "--encoding", INPUT, "NAME", "Of text files. Default: detected."),
        _shared(str, "--delimiter", INPUT, "CHAR", "Of CSV files. Default: detected."),
        _shared(str, "--max-record-size", INPUT, "SIZE", "Refuse larger records. Default: 64MiB."),
        _shared(int, "--max-samples", INPUT, "N", "Read only the first N records."),
        _shared(
            str, "--processor", MEDIA, "NAME", "A family such as qwen2_5_vl, or hf. Default: by --model."
        ),
        _shared(list[str], "--processor-arg", MEDIA, "K=V", "A processor setting. Repeatable."),
        _shared(str, "--media-preset", MEDIA, "NAME", "hf (default), llama-factory or qwen-vl-utils."),
        _shared(str, "--media-root", MEDIA, "DIR", "Where media paths start. Default: by the data."),
        _shared(str, "--assume-image-size", MEDIA, "WxH", "For URLs and absent files."),
        _shared(str, "--assume-video-size", MEDIA, "WxHxN@FPS", "The same for a video of N frames."),
        _shared(float, "--assume-audio-seconds", MEDIA, "S", "The same for audio."),
        _shared(list[int], "--max-length", DECISIONS, "N", "Show what this limit cuts."),
        _shared(
            Literal["right", "left"],
            "--truncate",
            DECISIONS,
            "SIDE",
            "The side to cut: right (default) or left.",
        ),
        _shared(list[int], "--thinking-budget", DECISIONS, "N", "Show what this budget for reasoning cuts."),
        _shared(str, "--group-by", DECISIONS, "FIELD", "Statistics for each value of a field."),
        _shared(float, "--epochs", DECISIONS, "N", "For tokens, steps and cost."),
        _shared(int, "--batch-size", DECISIONS, "N", "Samples in a step."),
        _shared(float, "--price-per-million", DECISIONS, "PRICE", "Of a million training tokens."),
        _shared(int, "--workers", SCALE, "N", "Processes. Default: all usable cores."),
        _shared(str, "--shard", SCALE, "I/N", "Count part I (from 0) of N, for `tokstat merge`."),
        _shared(str, "--scheduler", SCALE, "ADDRESS", "Run on this Dask cluster."),
    ]
)
_PAIRS = {"template_arg": "template_args", "processor_arg": "processor_args", "field": "fields"}


def reads_data(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the shared options. It receives them as `options`, the keywords of `Settings.of`."""
    shared = {name: annotation for name, annotation in _SHARED.items() if name not in without}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> None:
            options = {name: given.pop(name) for name in shared}
            for name, setting in _PAIRS.items():
                options[setting] = _pairs(name, options.pop(name, None) or ())
            command(options=options, **given)

        own = inspect.signature(command).parameters
        parameters = [parameter for name, parameter in own.items() if name != "options"] + [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=_default(annotation), annotation=annotation
            )
            for name, annotation in shared.items()
        ]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_options

    return decorate


def _default(annotation: Any) -> bool | None:
    return False if annotation.__origin__ is bool else None


def _pairs(name: str, items: list[str] | tuple[()]) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not (key and equals):
            raise TokstatError(f"--{name.replace('_', '-')} takes KEY=VALUE, not {item!r}.")
        if name == "field" and pairs.get(key, text) != text:
            raise TokstatError(
                f"--field {key} is given twice, and takes one path. To join several values, use the keys "
                "messages, prompt and response, which follow each other in that order."
            )
        pairs[key] = text if name == "field" else _value(text)
    return pairs


def _value(text: str) -> Any:
    """JSON, or Python's spelling of its constants, or else the text itself."""
    import json

    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
