# Copy this file to .github/workflows/. It expects difftest's checkout, with ./dev, at the root of the repository.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read
  actions: read # To find and download an earlier run's campaign.

# Each night builds on the one before.
concurrency: nightly

jobs:
  baseline:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      run: ${{ steps.find.outputs.run }}
    steps:
      - name: Find last night's run
        id: find
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # Only an earlier run counts. Judged against its own campaign, a run that is repeated would have nothing new.
          # A fork's pull request can give its branch and its artifacts any name.
          run=$(gh api --paginate "repos/$GITHUB_REPOSITORY/actions/artifacts?name=difftest-campaign&per_page=100" |
            jq --slurp --raw-output '
              [.[].artifacts[] | select(.expired | not) | .workflow_run
                | select(.head_repository_id == .repository_id and .head_branch == env.GITHUB_REF_NAME)
                | .id | select(. < (env.GITHUB_RUN_ID | tonumber))]
              | max // empty')
          if [ -z "$run" ]; then echo "::warning::There is no earlier campaign, so every finding is new."; fi
          echo "run=$run" >>"$GITHUB_OUTPUT"

  fuzz:
    needs: baseline
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Fetch last night's campaign
        if: ${{ needs.baseline.outputs.run != '' }}
        uses: actions/download-artifact@v8
        with:
          name: difftest-campaign
          path: last-night
          run-id: ${{ needs.baseline.outputs.run }}
          github-token: ${{ github.token }}
      - name: Fuzz
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: |
          baseline=()
          if [ -f last-night/campaign.json ]; then baseline=(--baseline last-night); fi
          # Exit code 1 means findings, and the merge gives the verdict on those.
          ./dev difftest fuzz --profile nightly --seed "$GITHUB_RUN_ID" --shard "$SHARD" \
            --out shard "${baseline[@]}" || [ $? -eq 1 ]
      - uses: actions/upload-artifact@v7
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
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - name: Merge
        id: merge
        run: |
          code=0
          mapfile -t folders < <(find shards -maxdepth 2 -name campaign.json -printf '%h\n')
          ./dev difftest merge "${folders[@]}" --out tonight || code=$?
          echo "code=$code" >>"$GITHUB_OUTPUT"
      - name: Report
        run: |
          ./dev difftest report tonight
          cat tonight/report.md >>"$GITHUB_STEP_SUMMARY"
      - name: Keep the campaign, as the report and as the next night's baseline
        uses: actions/upload-artifact@v7
        with:
          name: difftest-campaign
          path: tonight
          retention-days: 90
          overwrite: true
      - name: Fail on what is new or back again
        env:
          CODE: ${{ steps.merge.outputs.code }}
        run: exit "$CODE"
