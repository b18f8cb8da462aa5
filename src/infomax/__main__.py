"""`python -m infomax` is the `infomax` command."""

from .cli import main

raise SystemExit(main())
