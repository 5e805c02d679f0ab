site_name: relive
site_description: Deep reinforcement learning from replayed experience.
strict: true
use_directory_urls: false  # so that the pages also open as files
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # web fonts would come from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, search.suggest]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: indigo}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo}
extra:
  generator: false
extra_css: [site.css]

plugins:
  - search:
      separator: '[\s\-_,:=.()\[\]`/]+'  # so that "epsilon" finds epsilon_end
      fields:
        title: {boost: 3}  # at the default of 1,000, one word of a query in a title beats all its words in a page

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the same anchors as a git host's

nav:
  - Contents: index.md
  - Getting started:
      - start/quickstart.md
      - start/environments.md
      - start/choosing.md
      - start/stock-control.md
      - start/heating.md
      - start/maintenance.md
      - start/from-stable-baselines3.md
      - start/glossary.md
  - Guides:
      - guides/training.md
      - guides/resume.md
      - guides/evaluate-and-deploy.md
      - guides/explain.md
      - guides/limits.md
      - guides/sweeps-and-tuning.md
      - guides/scaling.md
      - guides/offline-rl.md
      - guides/tables.md
      - guides/online.md
      - guides/self-play.md
      - guides/lightning.md
      - guides/extending.md
  - Algorithms:
      - algorithms/dqn.md
      - algorithms/actor-critics.md
      - algorithms/on-policy.md
      - algorithms/memory.md
      - algorithms/adaptation.md
      - algorithms/off-policy-evaluation.md
      - algorithms/her.md
      - algorithms/images.md
      - algorithms/model-based.md
      - algorithms/reward-machines.md
      - algorithms/vae.md
  - Reference:
      - reference/settings.md
      - reference/defaults.md
      - reference/python.md
      - reference/files.md
      - reference/limits.md
      - reference/scorecard.md
      - repository/benchmarks/README.md  # docs/site_hooks.py brings these two from outside docs/
      - repository/CHANGELOG.md
  - For contributors:
      - dev/architecture.md
      - dev/development.md
