# StyleFNM's Table III, for GPUs. Give --judge, and put your own two sets here.
# The first row's normal faces are the wild set's own frontals.
preset: paper
wild: &wild data/multipie
normal: data/passport
validation_people: 100

named:
  FNM: {preset: fnm, normal: *wild}
  FNM, new normal set: {preset: fnm}
  StyleFNM, five critics: {critics.regions: [image, face, eyes, nose, mouth]}
  StyleFNM: {}
