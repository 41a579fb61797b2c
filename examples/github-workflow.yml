# Copy to .github/workflows/kernels.yml. It expects a baseline made by
#   tirlint baseline dumps -o tirlint-baseline.json
# and the repository variable TIRLINT: tirlint's git URL as pip takes it (git+https://...@TAG).
name: kernels
on: pull_request
permissions:
  contents: read
jobs:
  tirlint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$TIRLINT"
        env:
          TIRLINT: ${{ vars.TIRLINT }}
      # If dumps/ is not committed, print your kernels into it here.
      - name: Fail on a regression
        run: tirlint diff tirlint-baseline.json dumps --output-format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Annotate the findings
        if: ${{ !cancelled() }}
        run: tirlint check dumps --output-format github || [ $? -eq 1 ]
