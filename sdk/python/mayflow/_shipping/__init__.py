"""What travels to the workers with a job: its functions, the user's modules, packages, and this package."""
