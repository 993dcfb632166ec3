# Lint and the tests that need no real data, on each system.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pip install --constraint constraints.txt --editable ".[lint,test]"
      - run: pre-commit run --all-files --show-diff-on-failure

  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.14"]
        include:
          - { os: ubuntu-latest, python: "3.12" } # as in Slicer, so slicer-core installs
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y dcmtk dicom3tools libegl1 libosmesa6 libxkbcommon0 orthanc poppler-utils
      - run: python run.py test
