# Black Forest Labs. An output's link lasts 10 minutes, and a job cannot be cancelled.
apis:
  bfl:
    base_url: https://api.bfl.ai
    headers:
      X-Key: ${BFL_API_KEY}
    routes:
      submit: POST /v1/{model}
    job:
      route: submit
      poll: "{{polling_url}}"
      hosts: ["*.bfl.ai"]
      every: 1s
      timeout: 10min
      done: {field: status, equals: Ready}
      failed: {field: status, equals: [Error, Failed, Request Moderated, Content Moderated, Task not found]}
    download_hosts: ["*.bfl.ai"]
    save: {from: result.sample, to: outputs/}
    limits:
      - {name: jobs, concurrency: 24, route: submit}
      - {name: jobs-of-a-model, concurrency: 24, per: model, route: submit, values: {flux-kontext-max: {concurrency: 6}}}
