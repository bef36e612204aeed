name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.14-bookworm  # .ci/run installs Chromium with apt, as root
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
