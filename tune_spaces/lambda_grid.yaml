# The λs of Eq. 5 on the `small` preset. Give --wild, --normal and --judge.
# The grid's λs are for averaged critics, at small's adversarial weight.
preset: small
validation_people: 100
objective: auc_normalized
stop_early_after: 1000

grid:
  loss.identity: [0.7, 2, 10, 25]  # λ1
  loss.pixel: [0.1, 15, 75]        # λ2
  loss.symmetry: [0.1, 1]          # λ3

# Each source's own balance of all four terms.
named:
  paper: {loss: {identity: 10, pixel: 0.1, symmetry: 1, adversarial: 1, critics: sum}}
  fnm: {loss: {identity: 25, pixel: 75, symmetry: 0, adversarial: 1, critics: mean}}
