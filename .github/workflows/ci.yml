name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # The linters are Debian 12's. Other versions format and warn differently.
    container: debian:12
    timeout-minutes: 45
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run

  wheels:
    if: startsWith(github.ref, 'refs/tags/')
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: The tag must be the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: make wheel
      - name: The wheel must convert and prove a model
        run: |
          python3 -m venv "$RUNNER_TEMP/env"
          PATH=$RUNNER_TEMP/env/bin:$PATH
          pip install dist/tensorferry-*-abi3-*.whl
          tensorferry convert examples/tiny-qwen3 "$RUNNER_TEMP/out"
          tensorferry validate "$RUNNER_TEMP/out" --reference examples/tiny-qwen3
      - name: Attach the files to a draft release
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag dist/tensorferry-*
        env:
          GH_TOKEN: ${{ github.token }}
