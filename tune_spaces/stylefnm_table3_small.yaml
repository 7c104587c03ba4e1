# StyleFNM's Table III at small scale: each trial takes about 20 minutes of one core. Give --judge.
preset: small
wild: &wild data/london
normal: data/morphs
validation_people: 100

named:
  FNM: {preset: fnm-small, normal: *wild, steps: 1400}
  FNM, new normal set: {preset: fnm-small, steps: 1400}
  StyleFNM, five critics: {critics.regions: [image, face, eyes, nose, mouth], steps: 1350}
  StyleFNM: {steps: 1350}
