"""The ledger of runs, and the statistics and pages made from it."""
