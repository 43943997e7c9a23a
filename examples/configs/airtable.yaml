# Airtable counts each base apart, whoever calls. After a 429 it refuses that base's calls for 30 s, and names no wait.
apis:
  airtable:
    base_url: https://api.airtable.com
    headers:
      Authorization: Bearer ${AIRTABLE_TOKEN}
    routes:
      records: /v0/{base}/
      schema: /v0/meta/bases/{base}/
      account: /v0/meta/
    cooldown_per: base
    rules:
      - {status: 429, contains: BILLING_LIMIT, means: quota_spent, wait: 24h, reason: the monthly quota is spent}
      - {status: 429, means: slow_down, wait: 30s}
    limits:
      - {name: bases, rate: 5/s, burst: 1, per: base}
