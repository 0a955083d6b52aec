# The checks of `make lint`, run from .venv so that constraints.txt pins their versions.
# Enable them with `make lint && .venv/bin/pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: unsupported  # pre-commit's name for a tool that it does not install
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types_or: [python, markdown]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        files: &package ^(stream_occ/|pyproject\.toml$)
        pass_filenames: false
      - id: lint-imports
        name: import contracts
        entry: .venv/bin/lint-imports
        language: unsupported
        files: *package
        pass_filenames: false
