# Copy this to .github/workflows/. It compares a pull request's agent with the one on its base branch,
# each with its own model settings, and fails if the new one is clearly worse.
name: siftloop

on:
  pull_request:
    paths: ["agent/**", "siftloop.toml"]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: siftloop-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    # A pull request from a fork gets no secrets. Never use pull_request_target to give it any.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # HEAD is the merge, and HEAD^1 the base branch
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install siftloop and its sandbox
        env:
          SIFTLOOP: ${{ vars.SIFTLOOP_REQUIREMENT }} # what you give to pip, such as git+URL@COMMIT
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          printf 'abi <abi/4.0>,\nprofile bwrap /usr/bin/bwrap flags=(unconfined) {\n  userns,\n}\n' | sudo tee /etc/apparmor.d/bwrap
          sudo systemctl reload apparmor
          pip install "$SIFTLOOP"
      - name: Compare
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: siftloop compare --before HEAD^1 --after HEAD --budget 5 --fail-if-worse --markdown > "$RUNNER_TEMP/verdict.md"
      - name: Show the verdict
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          if [ -s "$RUNNER_TEMP/verdict.md" ]; then
            cat "$RUNNER_TEMP/verdict.md" >> "$GITHUB_STEP_SUMMARY"
            gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/verdict.md"
          fi
