# The numbers are placeholders: they depend on the kind of token.
apis:
  github:
    base_url: https://api.github.com
    headers:
      Authorization: Bearer ${GITHUB_TOKEN}
      Accept: application/vnd.github+json
    dialect: github
    limits:
      - {name: hourly, rate: 5000/h, algorithm: sliding-window}
      - {name: requests, rate: 600/min}
      - {name: in-flight, concurrency: 10}
