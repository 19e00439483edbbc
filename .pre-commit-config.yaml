# The hook uses the tools that pyproject.toml requires, so it agrees with CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy, import rules and hadolint
        entry: python3 run.py lint
        language: system
        files: \.py$|^pyproject\.toml$|^docker/Dockerfile$
        pass_filenames: false
