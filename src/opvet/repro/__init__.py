"""How a failure is seen again: saved cases, replays and stand-alone scripts."""
