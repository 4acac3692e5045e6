# pom fleet submit tickets.yml --trust --push --wait
defaults:
  check: make test
  allowed_tools: Bash(make:*)
  max_tokens: 5M

tickets:
  - id: rate-limit
    title: Limit login attempts
    prompt: |
      Allow five login attempts a minute for each account.
      Answer any further one with HTTP 429, and add tests.
    priority: high
    review: Look for ways around the limit.

  - id: audit-log
    title: Log failed logins
    prompt: Log each failed login with its account and time, and never its password.

  - id: security-docs
    prompt: Describe the login limit and the audit log in docs/security.md.
    after: [rate-limit, audit-log]
    check: test -s docs/security.md
