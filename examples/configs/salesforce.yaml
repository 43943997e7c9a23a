# An org's calls of the last 24 hours count against one quota, which every app shares. Leave the others some of it.
apis:
  salesforce:
    base_url: https://${SALESFORCE_DOMAIN}.my.salesforce.com
    credentials:
      oauth2:
        token_url: https://${SALESFORCE_DOMAIN}.my.salesforce.com/services/oauth2/token
        client_id: ${SALESFORCE_CLIENT_ID}
        client_secret: ${SALESFORCE_CLIENT_SECRET}
    rules:
      # Too many long calls in flight have the same code as a spent quota.
      - {status: 403, field: 0.message, contains: Concurrent, means: slow_down}
      - {status: 403, field: 0.errorCode, equals: REQUEST_LIMIT_EXCEEDED, means: quota_spent, wait: 1h}
      - {status: 400, field: 0.errorCode, equals: UNABLE_TO_LOCK_ROW, means: retry}
    quota_headers:
      - {used: Sforce-Limit-Info}
    limits:
      - {name: daily, rate: 80000/day, burst: 20000}
      - {name: in-flight, concurrency: 20}
