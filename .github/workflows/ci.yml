name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      # As root, since the SSH tests make network namespaces.
      - run: sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" RUSTUP_TOOLCHAIN=1.95 .ci/run
