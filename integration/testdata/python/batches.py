"""Uses a mock of a batch API as each vendor's guide does, and prints what the SDK makes of it."""
import json
import sys

import anthropic
import openai

dialect, base_url, key = sys.argv[1:]
prompts = ["hello", "refused", "expires"]


def body(prompt):
    return {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": prompt}]}


def with_openai(root):
    client = openai.OpenAI(base_url=base_url + root, api_key=key, _strict_response_validation=True)

    def run(texts):
        lines = [json.dumps({"custom_id": str(i), "method": "POST", "url": "/v1/chat/completions", "body": body(p)}) for i, p in enumerate(texts)]
        file = client.files.create(file=("part.jsonl", "\n".join(lines).encode()), purpose="batch")
        made = client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h", metadata={"n": str(len(texts))})
        return client.batches.retrieve(made.id)

    batch = run(prompts)
    for name in (batch.output_file_id, batch.error_file_id):
        for line in map(json.loads, client.files.content(name).text.splitlines()):
            if line["error"]:
                print(line["custom_id"], line["error"]["code"])
            elif line["response"]["status_code"] == 200:
                print(line["custom_id"], openai.types.chat.ChatCompletion.model_validate(line["response"]["body"]).choices[0].message.content)
            else:
                print(line["custom_id"], line["response"]["status_code"])
    full = run(["word " * 2000])
    print(batch.status, full.status, full.errors.data[0].code)
    run(["a", "b"])
    print([listed.metadata["n"] for listed in client.batches.list()])
    print(all(client.files.delete(file.id).deleted for file in client.files.list()))


def with_anthropic():
    batches = anthropic.Anthropic(base_url=base_url, api_key=key, max_retries=0, _strict_response_validation=True).messages.batches

    def run(texts):
        return batches.retrieve(batches.create(requests=[{"custom_id": str(i), "params": body(p)} for i, p in enumerate(texts)]).id)

    batch = run(prompts)
    for line in batches.results(batch.id):
        result = line.result
        if result.type == "succeeded":
            print(line.custom_id, result.message.content[0].text)
        else:
            print(line.custom_id, result.error.error.type if result.type == "errored" else result.type)
    try:
        run(["a"] * 2000)
    except anthropic.RateLimitError:
        print(batch.processing_status, "full")
    run(["a"])
    run(["a", "b"])
    ids = [listed.id for listed in batches.list()]
    print([batches.delete(name).type for name in ids])


if dialect == "anthropic":
    with_anthropic()
else:
    with_openai("/v1" if dialect == "openai" else "/openai/v1")
