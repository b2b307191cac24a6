"""Facts about aiter at the leaderboard's commit, for backends and the stand-in. No torch."""
