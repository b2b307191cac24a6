"""Upload to the leaderboard, and record what it answers."""
