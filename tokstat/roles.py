"""What the role of a message means."""

PREAMBLE_ROLES = ("system", "developer")
"""They give instructions for the whole conversation."""
RESULT_ROLES = ("tool", "ipython", "environment")
"""They carry the result of a tool call."""
ROLE_KIND = {
    "user": "user",
    "assistant": "assistant",
    **dict.fromkeys(PREAMBLE_ROLES, "system"),
    **dict.fromkeys(RESULT_ROLES, "tool"),
}
"""The usual name of each role that is known, which is also the label of its text."""
