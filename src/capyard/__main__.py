"""`python -m capyard`, which is also how the embedded plane starts its own parts."""

from capyard.cli.main import main

main()
