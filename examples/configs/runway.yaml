# The numbers are placeholders: GET /v1/organization gives yours, for each model.
apis:
  runway:
    base_url: https://api.dev.runwayml.com
    headers:
      Authorization: Bearer ${RUNWAYML_API_SECRET}
      X-Runway-Version: "2024-11-06"
    routes:
      submit: [POST /v1/text_to_video, POST /v1/image_to_video, POST /v1/video_to_video, POST /v1/text_to_image]
    job:
      route: submit
      poll: /v1/tasks/{{id}}
      # This would destroy a finished task, so it is sent only after a poll has found the task running.
      cancel: DELETE /v1/tasks/{{id}}
      every: 5s
      done: {field: status, equals: SUCCEEDED}
      failed: {field: status, equals: [FAILED, CANCELLED]}
    # Runway does not name its outputs' host. Narrow this to the one that you see.
    download_hosts: ["*.cloudfront.net"]
    save: {from: output, to: outputs/}
    limits:
      - {name: jobs, concurrency: 3, per: model, route: submit}
      - {name: daily, rate: 500/day, algorithm: sliding-window, per: model, route: submit}
