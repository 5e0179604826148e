"""Makes this a package, so that mypy can tell results.py from kit/results.py."""
