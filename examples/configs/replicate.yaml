# Replicate states no cap on jobs at once; the one here only bounds what is in flight. Outputs are wiped after an hour.
apis:
  replicate:
    base_url: https://api.replicate.com/v1
    headers:
      Authorization: Bearer ${REPLICATE_API_TOKEN}
    routes:
      submit:
        - POST /predictions
        - POST /models/{owner}/{model}/predictions
        - POST /deployments/{owner}/{model}/predictions
    job:
      route: submit
      poll: "{{urls.get}}"
      cancel: "POST {{urls.cancel}}"
      every: 2s
      rate: 2400/min
      done: {field: status, equals: succeeded}
      failed: {field: status, equals: [failed, canceled, aborted]}
    # A task that fails for an output on another host names the host to add here.
    download_hosts: [replicate.delivery, "*.replicate.delivery"]
    # For a model whose output is text, leave this out.
    save: {from: output, to: outputs/}
    limits:
      - {name: submits, rate: 600/min, route: submit}
      - {name: jobs, concurrency: 50, route: submit}
