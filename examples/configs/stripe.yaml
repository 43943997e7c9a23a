# The numbers are those of live mode; test mode allows 25 calls a second in all.
apis:
  stripe:
    base_url: https://api.stripe.com
    headers:
      Authorization: Bearer ${STRIPE_SECRET_KEY}
      # A task's JSON body is then sent as a form.
      Content-Type: application/x-www-form-urlencoded
    idempotency_header: Idempotency-Key
    routes:
      resource: /v1/{resource}/
    cooldown_per: resource
    rules:
      - {status: 429, header: Stripe-Rate-Limited-Reason, means: slow_down}
      - {status: 429, means: retry, reason: a lock timed out}
    limits:
      - {name: account, rate: 100/s, burst: 10}
      - {name: resources, rate: 25/s, burst: 5, per: resource}
