name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ubuntu:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - name: Play the demo with no system package
        run: npm start
      - run: npm run lint
      - run: npm run typecheck
      - name: Install bubblewrap and its AppArmor profile
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap apparmor-profiles
          sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d
          sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict
      - name: Prove the sandbox
        run: npx vitest run sandbox-proof
      # The suite also tests the overlays that `unshare` mounts, which the profile does not cover.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: npm test

  container:
    name: container (${{ matrix.name }})
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: default options
            options: --init
          - name: bubblewrap
            options: >-
              --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined
              --security-opt systempaths=unconfined --cap-add SYS_ADMIN --cap-add NET_ADMIN
    container:
      image: node:22-bookworm
      options: ${{ matrix.options }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: matrix.name == 'bubblewrap'
        run: apt-get update && apt-get install -y bubblewrap
      - run: npm start
      - name: Prove the sandbox
        run: npx vitest run sandbox-proof -t 'proves the sandbox'
      - run: npm run test:quick

  macos:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: npm start
      - name: Prove the sandbox
        run: npx vitest run sandbox-proof
      - run: npm run test:quick
