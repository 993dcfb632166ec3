# The tests that drive the module inside 3D Slicer, on its current stable release for Linux.
name: Slicer

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  application:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install a virtual screen and the libraries that Slicer needs
        run: |
          sudo apt-get update
          sudo apt-get install --yes xvfb xdotool dcmtk poppler-utils libgl1-mesa-dri libglu1-mesa libnss3 \
            libpulse-mainloop-glib0 libasound2t64 qt5dxcb-plugin
      - name: Download Slicer
        run: |
          mkdir "$RUNNER_TEMP/slicer"
          curl --fail --location --retry 3 --output "$RUNNER_TEMP/slicer.tar.gz" \
            "https://download.slicer.org/download?os=linux&stability=release"
          tar --extract --file "$RUNNER_TEMP/slicer.tar.gz" --strip-components 1 \
            --directory "$RUNNER_TEMP/slicer"
          echo "SLICER=$RUNNER_TEMP/slicer/Slicer" >> "$GITHUB_ENV"
      - run: pip install --constraint constraints.txt --editable '.[test]'
      - run: pytest ProstateTextureCAD/Testing/application
