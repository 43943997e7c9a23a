# The numbers are placeholders: take yours from your account's limits page.
apis:
  groq:
    base_url: https://api.groq.com/openai
    headers:
      Authorization: Bearer ${GROQ_API_KEY}
    dialect: groq
    limits:
      - {name: requests, rate: 30/min, per: model}
      - {name: tokens, rate: 6000/min, unit: tokens, per: model}
      - {name: daily, rate: 14400/day, burst: 14400, per: model}
