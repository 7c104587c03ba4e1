# Four short trials on rendered heads. It needs no data or weights.
preset: demo
steps: 400
loss.warmup: 250
validate_every: 200
checkpoint_every: 200

grid:
  loss.identity: [0.5, 3]  # λ1
  loss.pixel: [5, 30]      # λ2
