# StyleFNM's Table III, for GPUs. Give --judge, and put your own two sets here.
# The first row's normal faces are the wild set's own frontals.
preset: paper
wild: &wild data/multipie
normal: data/passport
validation_people: 100
register: none

named:
  FNM: {preset: fnm, wild: *wild, normal: *wild}
  FNM, new normal set: {preset: fnm}
  StyleFNM, five critics:  # 14 / 10, so that its ten terms weigh as much as the next row's fourteen
    {critics.regions: [image, face, eyes, nose, mouth], loss.adversarial: 1.4}
  StyleFNM: {}
