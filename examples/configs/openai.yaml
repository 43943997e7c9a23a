# The numbers are placeholders: take yours from your account's limits page.
apis:
  openai:
    base_url: https://api.openai.com
    headers:
      Authorization: Bearer ${OPENAI_API_KEY}
    dialect: openai
    limits:
      - {name: requests, rate: 500/min, per: model}
      - name: tokens
        rate: 200000/min
        unit: tokens
        per: model
        values:
          text-embedding-3-small: {rate: 1000000/min}
