apis:
  video:
    base_url: ${VIDEO_URL}
    job:
      poll: /v1/jobs/{{id}}
      cancel: POST /v1/jobs/{{id}}/cancel
      every: 200ms
      done: {field: status, equals: succeeded}
      failed: {field: status, equals: [failed, canceled]}
    download_hosts: [127.0.0.1]
    limits:
      - {name: jobs, concurrency: 2}
