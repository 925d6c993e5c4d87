"""Chat templates: from a conversation to the exact text, cut into labelled pieces."""
