# ruff: noqa: E501
"""A compiled template writes what transformers writes, and reaches no more than the sandbox allows."""

from datetime import datetime

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

from tokstat.conversation import Conversation, ThinkTags
from tokstat.errors import RecordError
from tokstat.render import Placeholders, RenderSetup
from tokstat.render.jinja.compiler import compile_template
from tokstat.render.jinja.origins import Origins
from tokstat.render.jinja.renderer import JinjaRenderer
from tokstat.render.jinja.sandbox import Sandbox
from tokstat.segments import LABEL_BITS, LABELS


def setup(source):
    placeholders = Placeholders(str, None)
    return RenderSetup(
        "",
        "template",
        len,
        None,
        (),
        (),
        None,
        None,
        ThinkTags(),
        placeholders,
        {"default": source},
        {},
        {},
        datetime.now(),
        False,
        False,
    )


def template_for(body):
    return "{% set a = messages[0].content %}{% set b = messages[1].content %}" + body


def messages(a, b):
    return [{"role": "user", "content": a}, {"role": "assistant", "content": b}]


COMPILED = [
    "{{ a | trim }}|{{ (' x' ~ b ~ '\n').rstrip('\n').strip() }}",
    "{% if 'ab' in a %}yes{% endif %}{{ a }}{{ b.split('ba')[-1].lstrip('\n') }}",
    "{% if a == 'a' or b != 'b' %}1{% endif %}{{ a.replace('ab', '') }}{{ (a + b).replace('ab', '-') }}",
    "{{ messages | selectattr('content', 'ne', 'ab') | map(attribute='content') | map('trim') | join('-') }}",
    "{{ messages | join('|', attribute='content') }}{{ a.join(['1', '2']) }}{{ '-'.join(b) }}",
    "{{ a[:2] }}{{ b[0] }}{{ (a ~ b)[1:-1] }}{{ (b ~ a)[::-1] }}",
    "{{ a | upper }}{{ b.lower() }}{{ (a ~ b) | title }}{{ (a ~ b) | indent(2) }}",
    "{{ a | length }}{% if 1 < b | length <= 3 %}long{% endif %}{{ 2 ** 3 // 3 % 2 - -1 }}",
    "{% for c in a %}{{ c }}{{ loop.revindex }}{{ loop.previtem }}{{ loop.nextitem }},{% endfor %}",
    "{{ messages[0] }}{{ [a, b] }}{{ a | tojson }}{{ messages | tojson(indent=2, sort_keys=true) }}",
    "{{ {'a': 1}[a] | default('none') }}{{ {b: 2}['b'] | default('none') }}{{ a or 'blank' }}",
    "{{ '%3s' % a }}{{ '{:3}'.format(b) }}{{ a * 2 }}{{ '%s %s' | format(a, b) }}",
    "{{ ('' | safe) + a }}{{ '<' + (b | safe) + '>' }}{{ a | e }}{% set c = '<' ~ (a | safe) %}{{ c + '<' }}",
    "{% macro m(x) %}{{ x | safe }}{% endmacro %}{{ '<' + m(a) }}{% set c = m(b) %}{{ c + '<' }}",
    "{{ a.strip('a') }}{{ b.split() | last }}{{ (a ~ b).partition('1')[2] }}{{ a.rsplit('b', 1)[0] }}",
    "{{ [a, b] | sort | join }}{{ a | first }}{{ b | reverse }}{{ a | int }}{{ b is lower }}",
    "{% for key, value in messages[0] | items %}{{ key }}={{ value }}{% endfor %}{{ messages[0].keys() | first }}",
    "{{ a.split('b', 1) | join('|') }}{{ (a ~ b).split('<think>') | join('|') }}{{ b.split('a', 0)[0] }}",
    "{{ a.split('b', none)[0] }}",
    "{{ a.split(('a', 'b'))[0] }}",
    "{{ a.split('', 0)[0] }}",
    "{{ a | tojson(separators=[',', ':']) }}{{ {b: [1.0e16, 'é']} | tojson(true) }}",
    "{{ a + 1 }}",
    "{{ tools | join(',', attribute='type') }}",
    "{{ 'x' + messages[0].absent }}",
    "{{ 'x' + (a | length) }}",
    "{{ messages[0].absent.deeper }}",
    "{{ messages[5].content }}{{ a }}",
    "{{ a.absent }}{{ none.absent }}{{ a.parts }}{{ (a ~ b)._runs }}{{ 1 if false }}",
    "{% set x = 1 %}{% for m in messages %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x }}",
    "{% for m in messages %}{% if loop.first %}{% set y = a %}{% endif %}[{{ y }}]{% endfor %}",
    "{% set n = namespace(t='') %}{% for m in messages %}{% set n.t = m.content + n.t %}{% endfor %}{{ n.t }}{{ n.u }}",
    "{% set n = namespace(t=a) %}{% macro m(s) %}{% set s.t = b %}{% endmacro %}{{ m(n) }}{{ n.t }}",
    "{% macro m(x, y=x, z=1) %}{{ x }}{{ y }}{{ z }}{{ late }}{% endmacro %}{% set late = b %}{{ m(a, z=2) }}{{ m() }}",
    "{% macro m(n) %}{% if n %}({{ m(n - 1) | trim }}){% else %} {{ a }}{% endif %}{% endmacro %}{{ m(2) }}",
    "{% for m in messages if m.content != 'a' %}{{ loop.index }}/{{ loop.length }}{{ m.content }}{% endfor %}",
    "{% for m in messages %}{% for c in m.content %}{% if c == 'b' %}{% break %}{% elif c == 'a' %}{% continue %}"
    "{% endif %}{{ c }}{% endfor %}{{ loop.last }}{% endfor %}",
    "{% set both %}<{{ a }}|{{ b }}>{% endset %}{{ both | trim }}{% set p, q = b, a %}{{ p }}",
    "{% set messages = messages[1:] %}{% for m in messages %}{{ m.role }}{{ m['content'] }}{% endfor %}",
    "{% if a == 'a' %}{{ raise_exception('no') }}{% endif %}{{ range(2) | list }}{{ dict(k=a) }}",
]
LEFT_TO_JINJA = [
    "{% set n = namespace(d=false) %}{% macro stop() %}{% set n.d = true %}{% endmacro %}{% for m in messages if not n.d %}{{ m.content }}{{ stop() }}{% endfor %}",
    "{% set g = messages | selectattr('role') %}{% for m in g %}{% break %}{% endfor %}{% for m in g %}{{ m.content }}{% endfor %}",
    "{% autoescape true %}{{ a }}{% endautoescape %}{{ b }}",
    "{% filter upper %}{{ a }}{% endfilter %}{{ b }}",
    "{% for m in messages %}{{ loop.changed(m.content) }}{{ m.content }}{% else %}none{% endfor %}",
    "{% with c = a %}{{ c }}{% endwith %}{{ b }}",
    "{% macro m() %}{{ caller() }}{{ varargs }}{% endmacro %}{% call m(b) %}{{ a }}{% endcall %}",
    "{% set n = namespace(on=true) %}{% for m in messages if n.on %}{% set n.on = false %}{{ m.content }}{% endfor %}",
]
contents = st.lists(st.sampled_from([*"ab <\n1", "<think>", "</think>", "x" * 17]), max_size=4).map("".join)


@pytest.mark.parametrize("body", COMPILED + LEFT_TO_JINJA)
@settings(max_examples=3, phases=[Phase.generate])
@given(pairs=st.lists(st.tuples(contents, contents), min_size=20, max_size=20))
def test_the_text_is_that_of_transformers(body, pairs):
    source = template_for(body)
    renderer = JinjaRenderer(setup(source))
    for pair in [("1", "1 "), ("a", "a"), *pairs]:
        try:
            (expected,) = render_jinja_template([messages(*pair)], chat_template=source)[0]
        except Exception:
            with pytest.raises(RecordError, match="the template raised"):
                renderer.render(Conversation(messages(*pair), ""))
        else:
            assert renderer.render(Conversation(messages(*pair), "")).text == expected
    assert is_compiled(source) == (body in COMPILED)


def test_every_character_is_escaped_as_transformers_does_it():
    source, given = template_for("{{ a | tojson }}"), messages("".join(map(chr, range(0x3000))) + "😀", "")
    (expected,) = render_jinja_template([given], chat_template=source)[0]
    assert JinjaRenderer(setup(source)).render(Conversation(given, "")).text == expected


def is_compiled(source):
    return compile_template(source, Sandbox(datetime.now()), Origins(True))({}) is not None


def test_every_real_template_is_compiled(assets):
    paths = (assets / "templates").glob("*.jinja")
    assert [path.stem for path in paths if not is_compiled(path.read_text("utf-8"))] == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{{ ('<' + a + '>' ~ b) | trim }}", {"user": " Hi ", "assistant": "Ho"}),
        ("{{ (a ~ '|' ~ b)[2:-2] }}", {"user": "i ", "assistant": "H"}),
        ("{{ a | upper }} {{ b | tojson }}", {"user": " HI ", "assistant": "Ho\\n"}),
        ("{{ messages | tojson }}", {"user": " Hi ", "assistant": "Ho\\n"}),
        ("{{ '[%s] %s' % (a, b) }}", {"user": " Hi ", "assistant": "Ho\n"}),
        ("{{ [a, b] | map('trim') | join(' and ') }}", {"user": "Hi", "assistant": "Ho"}),
        ("{% with c = a %}{{ c | trim }}{% endwith %}:{{ b }}", {"user": "Hi", "assistant": "Ho\n"}),
        ("{% filter upper %}{{ a }}{% endfilter %}{{ b }}", {"unattributed": " HI ", "assistant": "Ho\n"}),
    ],
)
def test_a_string_keeps_its_label_through_the_template(body, expected):
    segments = JinjaRenderer(setup(template_for(body))).render(Conversation(messages(" Hi ", "Ho\n"), ""))
    found = {LABELS[code & LABEL_BITS]: text for text, code, _ in segments.pieces()}
    assert {label: text for label, text in found.items() if label != "template"} == expected


def test_content_that_is_the_same_object_as_a_role_is_told_apart():
    source = "{% for m in messages %}{{ m.role }}:{{ m.content }};{{ 'user' }}{% endfor %}"
    long = "the same object in both turns"
    for a, b in [("user", "user"), (long, long)]:
        segments = JinjaRenderer(setup(source)).render(Conversation(messages(a, b), ""))
        labelled = [(LABELS[code & LABEL_BITS], text) for text, code, _ in segments.pieces()]
        assert [pair for pair in labelled if pair[0] != "template"] == [("user", a), ("assistant", b)]


@pytest.mark.parametrize(
    "body",
    [
        "{{ a.__class__.__mro__ }}",
        "{{ a['__class__']['__mro__'] }}",
        "{{ (a ~ b)._runs[0] }}",
        "{{ (a | attr('__class__')).__name__ }}",
        "{{ '{0.__class__.__mro__}'.format(a) }}",
        "{{ messages.append(1) }}",
        "{% for m in messages %}{{ m.pop('role') }}{% endfor %}",
        "{% set m = messages[0] %}{% set m.role = 'x' %}",
        "{% set n = namespace(_x=1) %}",
        "{% set n = namespace() %}{% set n._x = 1 %}",
        "{% set n = namespace() %}{{ n.clear() }}",
        "{% macro m() %}{% endmacro %}{{ m.__globals__.keys() }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{{ dict.mro() }}",
        "{{ range(10 ** 9) | length }}",
        "{{ filters.keys() }}",
        "{{ out.append('x') }}",
    ],
)
def test_a_template_stays_in_the_sandbox(body):
    given = messages("a", "b")
    with pytest.raises(Exception):  # noqa: B017
        render_jinja_template([given], chat_template=template_for(body))
    with pytest.raises(RecordError, match="the template raised"):
        JinjaRenderer(setup(template_for(body))).render(Conversation(given, ""))
    assert given == messages("a", "b")
