name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: docker compose -f deploy/compose/compose.yaml up --build --detach
      - name: The demo answers 429
        run: |
          for _ in {1..60}; do
            [[ $(curl -s -o /dev/null -w '%{http_code}' localhost:10000) == 429 ]] && exit 0
            sleep 1
          done
          docker compose -f deploy/compose/compose.yaml logs
          exit 1
      - name: Any user can run /bin/ratelimit
        run: docker compose -f deploy/compose/compose.yaml run --no-deps --user 65534 sluicegate /bin/ratelimit --version
      - name: The optimised image builds and runs
        run: docker build -f deploy/Dockerfile -t optimised . && docker run --rm optimised /bin/ratelimit --version
