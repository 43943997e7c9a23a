# AssemblyAI runs 5 jobs at once on a free account, and 200 or more on a paid one. The price is a placeholder.
apis:
  assemblyai:
    base_url: https://api.assemblyai.com
    headers:
      Authorization: ${ASSEMBLYAI_API_KEY}
    routes:
      submit: POST /v2/transcript
      upload: POST /v2/upload
    free: [upload]
    job:
      route: submit
      poll: /v2/transcript/{{id}}
      every: 3s
      # Of 20,000 calls in 5 minutes, this leaves a quarter for the others.
      rate: 50/s
      done: {field: status, equals: completed}
      failed: {field: status, equals: error}
    rules:
      - {status: 403, means: slow_down}
    units:
      seconds: {default: 3600, reply: audio_duration}
    prices:
      none: {each: {seconds: 0.00005}}
    limits:
      - {name: jobs, concurrency: 5, route: submit}
      - {name: calls, rate: 16/s}
