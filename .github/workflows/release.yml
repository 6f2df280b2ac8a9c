# Builds a release's files from a tag such as v0.2.0, and attaches them to a draft release.
name: Release

"on":
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    strategy:
      matrix:
        file: [wheel, zip, image]
        architecture: [x86_64, arm64]
    runs-on: ${{ matrix.architecture == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: infra/release ${{ matrix.file }}
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.file }}-${{ matrix.architecture }}
          path: dist/

  macos:
    needs: linux
    strategy:
      matrix:
        architecture: [x86_64, arm64]
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: linux-zip-${{ matrix.architecture }}
          path: dist/
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: infra/release wheel
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
      - uses: actions/upload-artifact@v4
        with:
          name: macos-wheel-${{ matrix.architecture }}
          path: dist/*.whl

  draft:
    needs: macos
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist/
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag dist/*
        env:
          GH_TOKEN: ${{ github.token }}
