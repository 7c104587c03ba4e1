# StyleFNM's Table III at small scale: each trial takes about 20 minutes of one core. Give --judge.
preset: small
wild: &wild data/london
normal: data/morphs
validation_people: 100
register: none

named:
  FNM: {preset: fnm-small, wild: *wild, normal: *wild, steps: 1600}
  FNM, new normal set: {preset: fnm-small, steps: 1600}
  StyleFNM, five critics: {critics.regions: [image, face, eyes, nose, mouth], steps: 1560}
  StyleFNM: {steps: 1560}
