site_name: rpx_xr
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            extensions: [docs/read_options.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - recipes.md
  - numbers.md
  - glossary.md
  - input.md
  - harnesses.md
  - outputs.md
  - figures.md
  - archives.md
  - sensitivity.md
  - command.md
  - api.md
  - methods.md
  - calibration.md
  - benchmarks.md
  - architecture.md
  - changelog.md
