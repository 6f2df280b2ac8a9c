"""The half of the package that runs in a task. It travels with each job, so workers need only a bare Python."""
