# Apart from CI, since a new advisory can fail it with no change to the code.
name: Advisories
on:
  schedule: [{cron: "17 5 * * *"}]
  pull_request:
    paths: [Cargo.lock, deny.toml]
permissions:
  contents: read
jobs:
  advisories:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: EmbarkStudios/cargo-deny-action@v2
        with: {command: check advisories}
