name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
      - run: bash .ci/run

  # The tests that use the simulator elsewhere, on Microsoft's own server.
  sql-server:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    services:
      sqlserver:
        image: mcr.microsoft.com/mssql/server:2022-latest
        env:
          ACCEPT_EULA: "Y"
          MSSQL_AGENT_ENABLED: "true"
          MSSQL_SA_PASSWORD: Throwaway-4711
        ports: ["1433:1433"]
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -U sa -P Throwaway-4711 -Q 'SELECT 1'"
          --health-interval 5s --health-retries 30
    env:
      TAILRACE_TEST_SQLSERVER: Server=tcp:localhost,1433;User Id=sa;Password=Throwaway-4711;TrustServerCertificate=true
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: "e2e/run sqlserver:: --skip cluster::"
