"""What both engines look for, and how they report it."""
