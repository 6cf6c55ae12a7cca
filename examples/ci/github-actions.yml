# Copy this to .github/workflows/. requirements.txt installs opvet and your framework.
name: operators
on: [push, pull_request]

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        index: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/opvet
          key: opvet-${{ matrix.index }}-${{ github.sha }}
          restore-keys: opvet-${{ matrix.index }}-
      - run: pip install -r requirements.txt
      - run: opvet run tests -n auto --shard ${{ matrix.index }}/2 --json parts/${{ matrix.index }}.json
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: part-${{ matrix.index }}
          path: parts

  verdict:
    needs: shard
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: part-*
          path: parts
          merge-multiple: true
      - run: opvet merge parts/*.json --html report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: report.html
