version: "2"
run:
  build-tags: [slow]
linters:
  default: standard
  enable: [errorlint, misspell, nilnesserr, revive, unconvert, unparam]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: var-naming
        - name: error-return
        - name: error-strings
        - name: receiver-naming
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
