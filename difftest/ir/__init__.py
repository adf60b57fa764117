"""Programs, cases, specs and outcomes: plain data, free of TVM."""
