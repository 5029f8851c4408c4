# `make docs` builds this. scripts/site has the code that writes the lists of names.
site_name: Tensorhold
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# repository/ stands for the repository's root.
nav:
  - Home: index.md
  - Guides:
      - guides/pytorch.md
      - guides/swapping.md
      - guides/large-models.md
      - guides/vllm.md
      - guides/engine.md
      - guides/memory-use.md
  - Reference:
      - reference/installation.md
      - reference/tensors.md
      - reference/copies.md
      - reference/checkpoints.md
      - reference/memory.md
      - reference/sleep.md
      - reference/streaming.md
      - reference/pytorch.md
      - reference/python.md
      - reference/engines.md
      - reference/sharing.md
      - reference/diagnosis.md
      - reference/safety.md
      - reference/performance.md
      - reference/cpp-names.md
      - reference/c-names.md
      - reference/python-names.md
      - repository/CHANGELOG.md
  - Design:
      - Overview: design/index.md
      - repository/CONTRIBUTING.md
      - design/memory.md
      - design/pool.md
      - design/sleep.md
      - design/streaming.md
      - design/copies.md
      - design/files.md
      - design/python.md
      - design/sharing.md
      - design/compatibility.md
      - design/driver.md
      - design/building.md
      - design/packaging.md
      - design/testing.md
      - design/stand-in.md
      - design/glossary.md

theme:
  name: material
  custom_dir: scripts/site/theme
  font: false # The default ones come from the network.
  icon:
    logo: material/memory
  palette:
    primary: blue grey
    accent: indigo
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
extra:
  polyfills: [search/iframe-worker.js] # hooks.py writes it.
extra_css: [assets/manual.css]

hooks: [scripts/site/hooks.py]
plugins:
  - offline
  - search:
      separator: '[\s\-,:!=\[\]()<>"/`]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_style: null
            extensions: [scripts/site/annotations.py]
            filters: ["!^_", "^__(getitem|array|dlpack|dlpack_device|cuda_array_interface|version)__$"]
            heading_level: 2
            line_length: 100
            members_order: alphabetical
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # The anchors are GitHub's.
      toc_depth: 3
