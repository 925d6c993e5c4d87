"""Whether saved ids that stop within a reply were cut at a limit. Only the whole of the data shows that."""

from dataclasses import replace

from tokstat.stats.summary import Summary

OPEN = "open"
"""A batch's longest rows without an end are noted as `open:LENGTH:CAUSE`, in the place of `never_stops`."""


def settle_open_ends(summary: Summary) -> Summary:
    """A copy in which each of those rows has its finding."""
    notes = [(key, *key.split(":")[1:]) for key in summary.examples if key.startswith(f"{OPEN}:")]
    if not notes:
        return summary
    sums, lengths = summary.sums, summary.histograms["sequence"]
    longest = int(lengths.values[-1])
    sharing = lengths.above(longest - 1)
    unended = sums["finding:never_stops"] + sum(sums[f"finding:{key}"] for key, _, _ in notes)
    at_longest = sum(sums[f"finding:{key}"] for key, length, _ in notes if int(length) == longest)
    # Several rows share the greatest length, most of those without an end have it, and other rows do end.
    is_limit = sharing > 1 and 2 * at_longest > unended and unended < summary.histograms["length"].count
    # Blocks of text have one length, and one size of masked context, which a document's first may lack.
    are_blocks = sharing == lengths.count > 1 and len(summary.histograms["first_trainable"].values) <= 2
    settled = replace(summary, sums=sums.copy(), examples=dict(summary.examples))
    for key, length, cause in notes:
        code, count, examples = "never_stops", sums[f"finding:{key}"], summary.examples[key]
        if are_blocks and cause != "labels":  # Without turns, they hold no reply.
            continue
        if is_limit and int(length) == longest:
            message = f"it stops within a reply at {longest:,} tokens, the greatest length of the data"
            code, cause = "end_of_turn_cut", "longest"
            examples = [one._replace(message=message) for one in examples]
        settled.note(code, count, examples)
        settled.sums[f"cause:{code}:{cause}"] += count
    return settled
