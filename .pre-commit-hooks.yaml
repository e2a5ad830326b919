# Both run the tensorferry that is on the PATH, so that `drift` sees the project's own packages.
- id: guard-tags
  name: remat tags and their lists agree
  entry: tensorferry guard tags
  args: [.]
  language: system
  files: (\.py|pyproject\.toml)$
  pass_filenames: false
- id: guard-drift
  name: copied code has not drifted
  entry: tensorferry guard drift
  language: system
  always_run: true
  pass_filenames: false
