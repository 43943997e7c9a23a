# OpenRouter has OpenAI's shapes. An error that comes once a model has begun is in a 200, or in a stream's last event.
apis:
  openrouter:
    base_url: https://openrouter.ai/api/v1
    headers:
      Authorization: Bearer ${OPENROUTER_API_KEY}
    dialect: openai
    rules:
      - {status: 429, field: error.message, contains: per-day, means: quota_spent, midnight: UTC}
      - {status: 403, field: error.message, contains: limit exceeded, means: blocked, reason: the key's credit limit is reached}
      - {status: 200, field: choices.#.finish_reason, equals: error, means: retry, reason: the model failed part way}
    quota_headers:
      - {limit: X-RateLimit-Limit, remaining: X-RateLimit-Remaining, reset: X-RateLimit-Reset}
    limits:
      - {name: in-flight, concurrency: 32, per: model}
