# Slack counts each method apart, so a 429 pauses only the method that had it.
# The rates are those of Slack's tiers; each method's page names its tier.
apis:
  slack:
    base_url: https://slack.com/api
    headers:
      Authorization: Bearer ${SLACK_BOT_TOKEN}
    routes:
      post: /chat.postMessage
      other: /{method}
    cooldown_per: [route, method]
    rules:
      # Slack's errors come with a 200. The generic dialect fails the task for any that is not named here.
      - {status: 200, field: error, equals: [invalid_auth, not_authed, token_expired, token_revoked, account_inactive], means: blocked}
      - {status: 200, field: error, equals: [internal_error, fatal_error, service_unavailable, request_timeout], means: retry}
    limits:
      # The channel is read from the body.
      - {name: posts, rate: 1/s, route: post, per: channel}
      - name: methods
        rate: 20/min
        route: other
        per: method
        values:
          conversations.history: {rate: 50/min}
          users.info: {rate: 100/min}
