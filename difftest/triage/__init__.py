"""From a failure to a finding: known bugs, confirmation, blame and repro scripts."""
