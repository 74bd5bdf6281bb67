version: "2"

run:
  timeout: 15m
  build-tags:
    - clients
    - kine

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - forbidigo
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    forbidigo:
      forbid:
        - pattern: ^synctest\.Test$
          msg: it can crash the race detector; use bubble.Test
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/pawl-proxy/pawl

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
