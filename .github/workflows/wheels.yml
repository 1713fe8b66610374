# Builds the wheels of a release, tries them, and keeps them as artifacts. It publishes nothing.
name: wheels
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - run: scripts/wheel
      - run: pip install target/wheels/*.whl
      - run: python -c 'import cuwhy; print(cuwhy.report("fixtures/apps/one_worker.bad.sqlite.gz"))'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: target/wheels/*.whl
