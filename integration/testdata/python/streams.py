"""Streams through the gateway as each SDK's users do, and prints the size of each answer."""
import sys

import anthropic
import openai

provider, base_url, token = sys.argv[1:]
messages = [{"role": "user", "content": "Name a flower of spring"}]
mock = {"account": provider, "writes": 20}


def with_openai(**options):
    client = openai.OpenAI(base_url=base_url + "/v1", api_key=token)
    stream = client.chat.completions.create(model="m", messages=messages, stream=True, extra_body=mock, **options)
    # Code that did not ask for the usage takes every chunk to have a choice.
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices or not options)


def with_anthropic():
    client = anthropic.Anthropic(base_url=base_url, api_key=token)
    with client.messages.stream(model="m", max_tokens=4000, messages=messages, extra_body=mock) as stream:
        return "".join(stream.text_stream)


for _ in range(5):
    if provider == "openai":
        answers = [with_openai(), with_openai(stream_options={"include_usage": True})]
    else:
        answers = [with_anthropic(), with_anthropic()]
    for answer in answers:
        print("answer of", len(answer.split()), "words")
