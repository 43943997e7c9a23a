# Shopify's two APIs have separate quotas, for each app and shop. These are the numbers of the standard plan.
# For many shops, leave out base_url and headers, add a lookup under credentials, and make each limit per: tenant.
apis:
  shopify-rest:
    base_url: https://${SHOPIFY_SHOP}.myshopify.com/admin/api/2026-07
    headers:
      X-Shopify-Access-Token: ${SHOPIFY_TOKEN}
    keep_headers: [Link]
    rules:
      - {status: [402, 423], means: blocked, reason: the shop is frozen or locked}
    limits:
      - {name: requests, rate: 2/s, burst: 40}

  shopify-graphql:
    base_url: https://${SHOPIFY_SHOP}.myshopify.com/admin/api/2026-07
    headers:
      X-Shopify-Access-Token: ${SHOPIFY_TOKEN}
    units:
      # A task that knows its query's cost can say so, as in "cost": {"points": 200}.
      points: {default: 50, reply: extensions.cost.actualQueryCost}
    rules:
      - {status: 200, field: errors.#.extensions.code, equals: THROTTLED, means: slow_down}
      - {status: 200, field: errors.#.extensions.code, equals: INTERNAL_SERVER_ERROR, means: retry}
      - {status: 200, field: errors, means: fail}
      - {status: [402, 423], means: blocked, reason: the shop is frozen or locked}
    limits:
      - {name: points, rate: 100/s, burst: 1000, unit: points}
