"""The leaderboard's evaluator protocol, or `kettle eval` by hand. See docs/evaluation.md."""

from harness.cli.popcorn import main

if __name__ == "__main__":
    main()
