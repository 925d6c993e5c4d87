"""Reports and text that the tests of the writers share."""

import io
import json
from pathlib import Path

from rich.console import Console

import tokstat
from tests.support import chat, write_jsonl
from tokstat.report.comparison import compare
from tokstat.report.comparison_blocks import comparison_blocks
from tokstat.report.overview import report_blocks
from tokstat.report.writers import terminal

STORED = Path(__file__).parent / "data" / "report-v1.json"
"""Written by release 0.1.0. Never regenerate it: it stands for the reports that people have kept."""

HOSTILE = {
    "<script>document.title='ran'</script>": None,
    "</script><img src=x onerror=alert(1)>": None,
    '"><svg onload=alert(1)><!--': None,
    "{{ 7 * 7 }} &amp; &#60;": None,
    "a | b \\| c \\": None,
    "**bold** _em_ ~~gone~~ `code` $x$": None,
    "[link](page) ![image](x.png) [bold]": None,
    "# title": None,
    "1. first": None,
    "::error::boom": None,
    "</details>": None,
    "two\nlines\r\x1b[31m\u202e": "two\\nlines\\r\\x1b[31m\\u202e",
    "half \ud83d": "half \\ud83d",
}
HOSTILE = {text: shown or text for text, shown in HOSTILE.items()}
"""Each text, and how a reader should see it."""

HOSTILE_FILE = "<img src=x onerror=alert(1)>`a`|*b*\n::c.jsonl"
SHOWN_FILE = HOSTILE_FILE.replace("\n", "\\n")
HOSTILE_PART = "<b>*x*</b>|`y`"


def stored():
    return json.loads(STORED.read_bytes())


def on_screen(blocks, width=80):
    console = Console(file=io.StringIO(), width=width)
    terminal.show(console, blocks)
    return console.file.getvalue()


def shown(report, full=False):
    return on_screen(report_blocks(report, full))


def compared(named):
    """The blocks of a comparison of reports, each given with its name."""
    return comparison_blocks(compare(named), [report for _, report in named])


def of_lengths(lengths, **options):
    """A report whose samples have these lengths, with no tokenizer to doubt."""
    return tokstat.analyze([{"input_ids": [7] * length} for length in lengths], **options)


def hostile_report(folder, monkeypatch):
    """Markup in a file's name, in group values, in a setting and in a finding's message."""
    monkeypatch.chdir(folder)
    records = [chat("Question?" * (at + 1), "Answer.", **{"<i>": text}) for at, text in enumerate(HOSTILE)]
    records.append({"messages": [{"role": "user", "content": [{"type": HOSTILE_PART}]}]})
    return tokstat.analyze(write_jsonl(Path(HOSTILE_FILE), records), group_by="<i>")
