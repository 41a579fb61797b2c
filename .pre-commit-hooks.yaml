- id: tirlint-check
  name: tirlint check
  description: Report waste and wrong code in TIR kernels.
  entry: tirlint check
  language: python
  files: \.(tir|stmt|py)$
  require_serial: true
- id: tirlint-fix
  name: tirlint fix
  description: Remove waste from TIR kernels, with proved fixes.
  entry: tirlint fix
  language: python
  files: \.(tir|stmt|py)$
  require_serial: true
- id: tirlint-diff
  name: tirlint diff
  description: Fail on a regression. Its args are a baseline and the folder that it was made from.
  entry: tirlint diff
  language: python
  files: \.(tir|stmt|py)$
  pass_filenames: false
