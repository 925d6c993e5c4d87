"""One render serves many conversations only when that is provably right."""

from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

from tokstat.conversation import Conversation, ThinkTags
from tokstat.errors import RecordError
from tokstat.templates.chat import ChatTemplate, TemplateSetup
from tokstat.templates.forms import Placeholders

SETUP = TemplateSetup(
    {"bos_token": "<s>", "eos_token": "</s>"},
    datetime.now(),
    ThinkTags(),
    Placeholders(str, None),
    None,
    False,
)
ROLES = ("user", "assistant")
REUSABLE = [
    "{{ a }}|{{ b }}",
    "{{ a | trim }}|{{ (' x' ~ b ~ '\n').rstrip('\n').strip() }}",
    "{% if 'ab' in a %}yes{% endif %}{{ a }}{{ b.split('ba')[-1].lstrip('\n') }}",
    "{% if a == 'a' or b != 'b' %}1{% endif %}{{ a.replace('ab', '') }}{{ b }}",
    "{% if a | length > 0 and b %}{{ [a, b] | join('-') }}{% endif %}",
    "{{ messages | selectattr('content', 'ne', 'ab') | map(attribute='content') | map('trim') | join('-') }}",
    "{% if a.startswith(('a', 'bb')) or a in ['b', 'ab'] %}!{% endif %}{{ a }}{{ b }}",
]
CONTENT_DEPENDENT = [
    "{{ a[:2] }}{{ b[0] }}",
    "{{ a | upper }}{{ b.lower() }}",
    "{{ a | length }}{% if b | length > 1 %}long{% endif %}",
    "{% if a | length == 1 %}one{% endif %}{{ b }}",
    "{% if 'ab' in a ~ b %}joined{% endif %}",
    "{% if 'ab' in 'a' + b %}edge{% endif %}{{ a }}",
    "{% if a == b %}same{% elif a < b %}less{% endif %}",
    "{% if a in 'aabb' %}inside{% endif %}",
    "{% for c in a %}{{ c }},{% endfor %}",
    "{{ messages[0] }}",
    "{% if 'b' in ('' ~ [a]) %}repr{% endif %}",
    "{{ a | tojson }}",
    "{{ {'a': 1}[a] | default('none') }}{{ {b: 2}['b'] | default('none') }}",
    "{{ '%3s' % a }}{{ '{:3}'.format(b) }}",
    "{{ ('' | safe) + a }}",
    "{% autoescape true %}{{ a }}{% endautoescape %}",
    "{{ a.strip('a') }}{{ b.split() | length }}",
    "{{ a.format() }}{{ b | list | length }}",
    "{{ [a, b] | sort | join }}{{ [a, b] | unique | list | length }}",
    "{{ a | first }}{{ b | reverse }}",
    "{% filter upper %}{{ a }}{% endfilter %}",
    "{{ a | int }}{{ b is lower }}",
    "{% if messages[0].content == messages[1].content %}={% endif %}",
    "{% for m in messages %}{{ loop.changed(m.content) }}{% endfor %}",
    "{% for key in messages[0] %}{{ key }}{% endfor %}",
    "{{ messages[0].keys() | first }}",
    "{{ messages[0] | items | first | first }}",
    "{{ a.join(['1', '2']) }}{{ '-'.join(b) }}",
]
contents = st.text("ab <\n1", min_size=1, max_size=4).filter(str.strip)


def template_for(body):
    return "{% set a = messages[0].content %}{% set b = messages[1].content %}" + body


@pytest.mark.parametrize("body", REUSABLE + CONTENT_DEPENDENT)
@settings(max_examples=4)
@given(pairs=st.lists(st.tuples(contents, contents), min_size=25, max_size=25))
def test_a_filled_skeleton_is_the_real_render(body, pairs):
    source = template_for(body)
    template = ChatTemplate(source, SETUP)
    pairs = [("1", "1 "), *pairs]
    filled = template.fill(ROLES, [*map(list, zip(*pairs, strict=True))])
    for pair, quick in zip(pairs, filled, strict=True):
        messages = [{"content": text, "role": role} for role, text in zip(ROLES, pair, strict=True)]
        rendered = quick or template.render(Conversation(messages, ""))
        assert ["".join(rendered.pieces)] == render_jinja_template([messages], chat_template=source)[0]
    assert (filled[0] is not None) == (body in REUSABLE)


@pytest.mark.parametrize("name", ["qwen3", "llama3_1", "gemma3", "gemma4", "mistral", "deepseekv3", "gptoss"])
def test_common_templates_get_a_skeleton(assets, name):
    template = ChatTemplate((assets / "templates" / f"{name}.jinja").read_text("utf-8"), SETUP)
    assert template.fill(ROLES, [["Hello. "], ["\nHi."]]) != [None]


@pytest.mark.parametrize(
    "body",
    [
        "{{ a.__class__.__mro__ }}",
        "{{ messages.append(1) }}",
        "{% set n = namespace(_x=1) %}",
        "{{ dict.mro() }}",
    ],
)
def test_a_template_stays_in_the_sandbox(body):
    template = ChatTemplate(template_for(body), SETUP)
    assert template.fill(ROLES, [["a"], ["b"]]) == [None]
    with pytest.raises(RecordError, match="the template raised"):
        template.render(Conversation([{"role": role, "content": "a"} for role in ROLES], ""))
