# A plan limits the calls in flight, and the characters of a month. The numbers are placeholders: take yours from your plan.
apis:
  elevenlabs:
    base_url: https://api.elevenlabs.io
    headers:
      Xi-Api-Key: ${ELEVENLABS_API_KEY}
    routes:
      speech: POST /v1/text-to-speech/{voice}/
    units:
      characters: {length_of: text}
    rules:
      - {status: 401, field: detail.status, equals: quota_exceeded, means: blocked, reason: the credits are gone}
      - {status: 429, field: detail.status, equals: system_busy, means: slow_down, reason: the API is overloaded}
    limits:
      - {name: in-flight, concurrency: 5, route: speech}
      - {name: characters, rate: 100000/month, algorithm: fixed-window, unit: characters, route: speech}
