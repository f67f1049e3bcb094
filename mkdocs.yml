site_name: rpx_xr
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - numbers.md
  - input.md
  - protocols.md
  - comparing.md
  - sensitivity.md
  - tables.md
  - figures.md
  - sweeps.md
  - archives.md
  - calculator.md
  - command.md
  - api.md
  - methods.md
  - calibration.md
  - benchmarks.md
  - architecture.md
  - changelog.md
