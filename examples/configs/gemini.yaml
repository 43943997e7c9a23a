# The numbers are placeholders: take yours from your project's limits.
# In a path such as /v1beta/models/NAME:generateContent, NAME is the model.
apis:
  gemini:
    base_url: https://generativelanguage.googleapis.com
    headers:
      X-Goog-Api-Key: ${GEMINI_API_KEY}
    dialect: gemini
    limits:
      - {name: requests, rate: 150/min, per: model, algorithm: sliding-window}
      - {name: tokens, rate: 1000000/min, unit: tokens, per: model, algorithm: sliding-window}
      - {name: daily, rate: 10000/day, per: model, algorithm: fixed-window, timezone: America/Los_Angeles}
