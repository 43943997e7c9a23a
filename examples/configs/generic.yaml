# Any API that answers 429 with Retry-After, or sends RateLimit headers.
apis:
  shop:
    base_url: https://api.example.com/v1
    headers:
      Authorization: Bearer ${API_TOKEN}
    dialect: generic
    timeout: 30s
    idempotency_header: Idempotency-Key
    limits:
      - {name: requests, rate: 25/s}
      - {name: per-user, rate: 2/s, per: tenant}
