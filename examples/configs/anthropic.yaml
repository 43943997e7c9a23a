# The numbers are placeholders: take yours from your account's limits page.
apis:
  anthropic:
    base_url: https://api.anthropic.com
    headers:
      X-Api-Key: ${ANTHROPIC_API_KEY}
      Anthropic-Version: "2023-06-01"
    dialect: anthropic
    limits:
      - {name: requests, rate: 1000/min, per: model}
      - {name: input, rate: 450000/min, unit: input_tokens, per: model}
      - {name: output, rate: 90000/min, unit: output_tokens, per: model}
