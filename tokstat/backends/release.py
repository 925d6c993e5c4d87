"""What the installed transformers does around a chat template. Releases differ, so it is tried out."""

from tokstat.locks import loading_transformers

_KEYS = "{{ messages[0] | join(' ') }}"
_SPAN = "a{% generation %} a{% endgeneration %}"


@loading_transformers()
def chat_behavior() -> dict[str, bool]:
    """The fields of `Resolved` that depend on the release alone."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    pipeline = Tokenizer(models.WordLevel({"a": 0}, "a"))
    pipeline.pre_tokenizer = pre_tokenizers.Whitespace()
    apply = PreTrainedTokenizerFast(tokenizer_object=pipeline).apply_chat_template
    messages = [{"role": "assistant", "content": "a", "reasoning": "a", "name": None}]
    keys = apply(messages, chat_template=_KEYS, tokenize=False).split()
    masked = apply(messages, chat_template=_SPAN, return_dict=True, return_assistant_tokens_mask=True)
    return {
        "drops_nulls": "name" not in keys,
        "copies_reasoning": "reasoning_content" in keys,
        "masks_by_overlap": masked["assistant_masks"] == [0, 1],
    }
