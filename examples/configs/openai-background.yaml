# OpenAI's Responses API, for bodies with "background": true. The numbers and the prices are placeholders.
apis:
  openai:
    base_url: https://api.openai.com
    headers:
      Authorization: Bearer ${OPENAI_API_KEY}
    dialect: openai
    routes:
      submit: POST /v1/responses
    job:
      route: submit
      poll: /v1/responses/{{id}}
      cancel: POST /v1/responses/{{id}}/cancel
      every: 5s
      done: {field: status, equals: completed}
      failed: {field: status, equals: [failed, cancelled, incomplete]}
    prices:
      o3: {input: 2, output: 8, max_output: 100000}
    limits:
      - {name: requests, rate: 500/min, per: model}
      - {name: tokens, rate: 200000/min, unit: tokens, per: model}
