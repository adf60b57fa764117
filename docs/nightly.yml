# Copy this file to .github/workflows/. It expects difftest's checkout, with ./dev, at the root of the repository.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each night builds on the one before.
concurrency: nightly

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Fetch last night's campaign
        uses: actions/cache/restore@v4
        with:
          path: last-night
          key: difftest-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: difftest-
      - name: Fuzz
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: |
          baseline=()
          if [ -f last-night/campaign.json ]; then baseline=(--baseline last-night); fi
          # Exit code 1 means findings, and the merge gives the verdict on those.
          ./dev difftest fuzz --profile nightly --seed "$GITHUB_RUN_ID" --shard "$SHARD" \
            --out shard "${baseline[@]}" || [ $? -eq 1 ]
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shard
          retention-days: 3
          overwrite: true

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge
        id: merge
        run: |
          code=0
          mapfile -t folders < <(find shards -maxdepth 2 -name campaign.json -printf '%h\n')
          ./dev difftest merge "${folders[@]}" --out last-night || code=$?
          echo "code=$code" >>"$GITHUB_OUTPUT"
      - name: Report
        run: |
          ./dev difftest report last-night
          cat last-night/report.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: campaign
          path: last-night
          overwrite: true
      - name: Keep the campaign for the next night
        uses: actions/cache/save@v4
        with:
          path: last-night
          key: difftest-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Fail on what is new or back again
        env:
          CODE: ${{ steps.merge.outputs.code }}
        run: exit "$CODE"
