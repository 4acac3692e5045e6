# Copy to .github/workflows/scenarios.yml. It expects scenarios/ with a pome.json that names your agent,
# and Pomelo among the packages of requirements.txt.
name: Scenarios

on: pull_request

permissions:
  contents: read

jobs:
  scenarios:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y redis-server
      - run: pip install -r requirements.txt
      # scenarios/baseline.json is the latest.json of a run that you were content with.
      - run: >
          exec pom scenario run scenarios --ephemeral --runs 10
          --out results --junit results/junit.xml
          --min-pass-rate 80% --baseline scenarios/baseline.json
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: scenario-results
          path: results
