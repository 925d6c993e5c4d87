import copy
import json
from functools import cache

import pytest

from tests.support import SMOL, auto_tokenizer

# A template, its BOS, the token that ends its turns, and its other control tokens.
FAMILIES = {
    "llama3": ("<|begin_of_text|>", "<|eot_id|>", ["<|start_header_id|>", "<|end_header_id|>"]),
    "gemma3": ("<bos>", "<end_of_turn>", ["<start_of_turn>"]),
    "mistral_v3": ("<s>", "</s>", ["[INST]", "[/INST]"]),
}


@pytest.fixture(scope="session")
def model_of(assets, qwen3, tmp_path_factory):
    """Gives a model by name. Those of `FAMILIES` have SmolLM2's vocabulary, and add a BOS to each text."""
    from tokenizers.processors import TemplateProcessing
    from transformers import PreTrainedTokenizerFast

    @cache
    def model_of(name, eos=None):
        if name not in FAMILIES:
            return {"qwen3": qwen3, "smollm2": SMOL}[name]
        bos, end, others = FAMILIES[name]
        pipeline = copy.deepcopy(auto_tokenizer(SMOL).backend_tokenizer)
        pipeline.add_special_tokens([bos, end, "<pad>", *others])
        pipeline.post_processor = TemplateProcessing(
            f"{bos} $A", special_tokens=[(bos, pipeline.token_to_id(bos))]
        )
        template = (assets / "templates" / f"{name}.jinja").read_text("utf-8")
        folder, eos = tmp_path_factory.mktemp(name), eos or end
        PreTrainedTokenizerFast(
            tokenizer_object=pipeline, bos_token=bos, eos_token=eos, pad_token="<pad>", chat_template=template
        ).save_pretrained(folder)
        (folder / "generation_config.json").write_text(
            json.dumps({"eos_token_id": pipeline.token_to_id(eos)})
        )
        return str(folder)

    return model_of
