# The numbers are those of the lowest tier. The day ends at the account's own midnight: set its zone in both places.
apis:
  hubspot:
    base_url: https://api.hubapi.com
    headers:
      Authorization: Bearer ${HUBSPOT_TOKEN}
    routes:
      search: POST /crm/v3/objects/{object}/search
    rules:
      - {status: 429, field: policyName, equals: DAILY, means: quota_spent, midnight: America/New_York}
    quota_headers:
      - {limit: X-HubSpot-RateLimit-Max, remaining: X-HubSpot-RateLimit-Remaining}
      - {limit: X-HubSpot-RateLimit-Daily, remaining: X-HubSpot-RateLimit-Daily-Remaining}
    limits:
      - {name: burst, rate: 100/10s, algorithm: sliding-window}
      - {name: search, rate: 4/s, burst: 1, route: search}
      - {name: daily, rate: 250000/day, algorithm: fixed-window, timezone: America/New_York}
