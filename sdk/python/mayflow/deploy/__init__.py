"""Deploys Mayflow to Lambda. Run `python -m mayflow.deploy --help`: nothing here is meant to be imported."""

__all__: list[str] = []
