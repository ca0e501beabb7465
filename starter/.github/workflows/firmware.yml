name: firmware

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  emulator:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: sudo apt-get update && sudo apt-get install -y gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
      - run: pip install -r requirements.txt
      - run: scons run hil report
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: emulator
          path: |
            build/*/report.*
            build/*/runner/hil.*

  # Runs once the repository variable BOARD_PORT names the console of an E8 on a runner labelled alif-e8.
  # Pull requests never reach it: their code would run on your machine.
  board:
    if: vars.BOARD_PORT != '' && github.event_name != 'pull_request'
    needs: emulator
    runs-on: [self-hosted, alif-e8]
    timeout-minutes: 30
    concurrency: alif-e8
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - run: .venv/bin/scons board=alif_e8 hil flasher=jlink port="$PORT" wait=600
        env:
          PORT: ${{ vars.BOARD_PORT }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: board
          path: build/alif_e8/runner/hil.*
