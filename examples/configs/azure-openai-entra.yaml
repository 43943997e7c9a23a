# Azure OpenAI with a token from Microsoft Entra in place of a key. The app needs the role Cognitive Services OpenAI User.
# The numbers are placeholders: take yours from each deployment's quota.
apis:
  azure:
    base_url: ${AZURE_OPENAI_ENDPOINT}
    credentials:
      oauth2:
        token_url: https://login.microsoftonline.com/${AZURE_TENANT_ID}/oauth2/v2.0/token
        client_id: ${AZURE_CLIENT_ID}
        client_secret: ${AZURE_CLIENT_SECRET}
        scopes: [https://cognitiveservices.azure.com/.default]
    dialect: azure-openai
    limits:
      - {name: requests, rate: 600/min, per: model}
      - {name: tokens, rate: 100000/min, unit: tokens, per: model, algorithm: sliding-window}
