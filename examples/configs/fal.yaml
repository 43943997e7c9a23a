# fal queues the jobs that are over an account's cap. With the cap here too, tenants take turns for it.
apis:
  fal:
    base_url: https://queue.fal.run
    headers:
      Authorization: Key ${FAL_KEY}
    job:
      poll: "{{status_url}}"
      result: "{{response_url}}"
      cancel: "PUT {{cancel_url}}"
      every: 2s
      done: {field: status, equals: COMPLETED}
      failed: {field: error}
    download_hosts: [fal.media, "*.fal.media"]
    # This takes a model's video or its images, whichever it has.
    save: {from: "[video.url,images.#.url]", to: outputs/}
    limits:
      - {name: jobs, concurrency: 2}
