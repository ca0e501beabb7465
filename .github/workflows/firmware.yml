name: firmware

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # .ci/run fetches actionlint with it
      - run: .ci/run

  emulator:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Share exports and objects between runs
        uses: actions/cache@v4
        with:
          path: ~/.cache/toolgen
          key: toolgen-${{ github.sha }}
          restore-keys: toolgen-
      - run: ./sconsw hil cache_dir=~/.cache/toolgen
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: emulator
          path: |
            build/*/hil.*
            build/*/report.json
            build/*/manifest.json

  # Runs once the repository variable BOARD_PORT names the console of an E8 on a runner labelled alif-e8.
  # Pull requests never reach it: their code would run on your machine.
  board:
    if: vars.BOARD_PORT != '' && github.event_name != 'pull_request'
    needs: emulator
    runs-on: [self-hosted, alif-e8]
    timeout-minutes: 45
    concurrency: alif-e8
    steps:
      - uses: actions/checkout@v4
        with:
          clean: false # keeps .venv
      - run: rm -f build/*/hil.*
      - run: ./sconsw board=alif_e8 hil flasher=jlink port="$PORT" wait=600
        env:
          PORT: ${{ vars.BOARD_PORT }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: board
          path: |
            build/alif_e8/hil.*
            build/alif_e8/report.json
            build/alif_e8/manifest.json
