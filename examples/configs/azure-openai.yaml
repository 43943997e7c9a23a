# The numbers are placeholders: take yours from each deployment's quota.
# In a path such as /openai/deployments/NAME/chat/completions, NAME is the model.
apis:
  azure:
    base_url: ${AZURE_OPENAI_ENDPOINT}
    headers:
      Api-Key: ${AZURE_OPENAI_API_KEY}
    dialect: azure-openai
    limits:
      - {name: requests, rate: 600/min, per: model}
      - {name: tokens, rate: 100000/min, unit: tokens, per: model, algorithm: sliding-window}
