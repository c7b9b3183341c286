site_name: oddl_jax
site_description: Task-free continual learning and learning under concept drift, in JAX
strict: true
use_directory_urls: false  # so that the site can be read from disk
exclude_docs: |
  hooks.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # web fonts would need a network
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            inherited_members: true
            members_order: source
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/reproduce.md
      - tutorials/own-data.md
      - tutorials/own-method.md
  - How-to guides:
      - how-to/continue.md
      - how-to/compare.md
      - how-to/protocols.md
      - how-to/accelerators.md
      - how-to/scikit-learn.md
      - how-to/correct.md
      - how-to/merge.md
      - how-to/river.md
      - how-to/regression.md
      - how-to/late-labels.md
      - how-to/alerts.md
      - how-to/rare-events.md
      - how-to/texts.md
      - how-to/encoders.md
      - how-to/adapters.md
      - how-to/novelty.md
      - how-to/members.md
      - how-to/networks.md
      - how-to/mixture-parts.md
      - how-to/learner.md
      - how-to/transformations.md
  - Explanations:
      - explanation/architecture.md
      - explanation/oddl.md
      - explanation/oddl-plus.md
      - explanation/oddl-lora.md
      - explanation/baselines.md
      - explanation/mdl.md
      - explanation/mdl-mixture.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/api.md
      - reference/data.md
      - reference/encoders.md
      - reference/metrics.md
      - reference/storage.md
      - reference/limits.md
      - reference/glossary.md
      - results.md
      - performance.md
