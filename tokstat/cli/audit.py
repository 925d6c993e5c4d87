"""`tokstat audit`."""

import sys
from typing import Annotated, Any

import typer

from tokstat.cli.options import Full, Json, argument, with_options
from tokstat.cli.printing import print_report
from tokstat.settings.commands import AuditSettings

EXAMPLES = (
    "tokstat audit -- python train.py --lr 2e-5",
    "tokstat audit -o audit.html -- llamafactory-cli train sft.yaml",
    "tokstat audit --max-samples 1000 --save rows.jsonl -- torchrun --nproc-per-node 2 train.py",
)


@with_options(AuditSettings)
def audit(
    command: Annotated[
        list[str] | None, argument("-- COMMAND", "The training command. All of it before train() does run.")
    ] = None,
    as_json: Json = False,
    full: Full = False,
    *,
    options: dict[str, Any],
) -> None:
    """Run a training command up to its first step, and check its real batches. Exits as check does."""
    from tokstat.api.audit import audit_command

    if command and sys.stderr.isatty():
        sys.stderr.write("Running the command until it calls train().\n")
    report = audit_command(command or (), AuditSettings(**options))
    print_report(report.data, as_json, full)
    raise typer.Exit(1 if report["audit"]["failed"] else 0)
