# The sweep behind the λs of `small`, sized for two CPU cores. docs/sweeps.md has its results.
preset: small
steps: 1000
validate_every: 500
validation_people: 100

grid:
  loss.identity: [0.7, 1.5, 4]  # λ1
  loss.pixel: [5, 15]           # λ2
