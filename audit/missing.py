"""An alias for the command line, until it imports from `audit.gaps`."""

from tidebook.audit.gaps import gaps_in as gaps_in
