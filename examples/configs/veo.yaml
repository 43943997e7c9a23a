# Veo, by the Gemini API. The numbers are placeholders: take yours from your project's limits, and the price from Google's list.
apis:
  veo:
    # A download needs the key, and is redirected outside /v1beta, so the base URL has no path.
    base_url: https://generativelanguage.googleapis.com
    headers:
      X-Goog-Api-Key: ${GEMINI_API_KEY}
    dialect: gemini
    routes:
      submit: POST /v1beta/models/{model}:predictLongRunning
    job:
      route: submit
      poll: /v1beta/{{name}}
      every: 10s
      done: {field: done, equals: true}
      failed:
        - {field: error}
        - {field: response.generateVideoResponse.raiMediaFilteredReasons}
    save: {from: "response.generateVideoResponse.generatedSamples.#.video.uri", to: outputs/}
    units:
      seconds: {request: parameters.durationSeconds, default: 8}
    prices:
      veo-3.1-generate-preview: {each: {seconds: 0.40}}
    limits:
      - {name: submits, rate: 2/min, per: model, route: submit}
