"""The machines that jobs run on: this one, or one that ssh, a command or Modal reaches."""
