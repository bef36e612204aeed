name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"  # the nightly run has the slow tests too

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.14-bookworm  # .ci/run installs Chromium with apt, as root
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run ${{ github.event_name == 'schedule' && 'tests' || '' }}
