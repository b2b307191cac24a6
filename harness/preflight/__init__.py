"""The rules by which the leaderboard refuses an upload."""
