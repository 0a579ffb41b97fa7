# A tag such as v0.1.0 drafts a release with a binary and an image (for `docker load`) for each architecture.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Build the image, and take the binary from it
        shell: bash
        run: |
          version=${GITHUB_REF_NAME#v}
          name=sluicegate-$version-linux-$(uname -m)
          docker build -f deploy/Dockerfile -t "sluicegate:$version" .
          docker cp "$(docker create "sluicegate:$version"):/bin/sluicegate" .
          test "$(./sluicegate --version)" = "sluicegate $version"
          mkdir dist
          tar -czf "dist/$name.tar.gz" sluicegate LICENSE README.md
          docker save "sluicegate:$version" | gzip >"dist/$name-image.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  draft:
    needs: [ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with: {merge-multiple: true}
      - run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- *
        env:
          GH_TOKEN: ${{ github.token }}
