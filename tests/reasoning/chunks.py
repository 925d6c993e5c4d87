"""Invented chunks, and a way to run them through a parser."""

from tokstat.reasoning import ThinkingStreamParser


def chat(finish=None, index=0, **delta):
    return {"id": "a", "choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def usage(completion, reasoning=None, **more):
    details = {"reasoning_tokens": reasoning}
    counts = {"prompt_tokens": 5, "completion_tokens": completion, "completion_tokens_details": details}
    return {"id": "a", "choices": [], "usage": counts | more}


def parse(chunks, *args, **options):
    parser = ThinkingStreamParser(*args, **options)
    events = [event for chunk in chunks for event in parser.process_chunk(chunk)]
    return parser, events + parser.finish()


def texts(parser):
    return parser.get_full_thinking_content(), parser.get_full_response_content()


def types(events):
    return [event["type"] for event in events]
