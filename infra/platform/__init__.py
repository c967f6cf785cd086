"""What the roles need of the place where pods run. `local` and `kubernetes` provide it."""
