# PIM's Table 1, for GPUs. Give --judge, and put your own sets here. Its rows b1 and b2 need no
# training: `stylefnm evaluate` scores each model's untuned expert beside it.
preset: pim
wild: data/multipie
normal: data/multipie
target: data/unlabelled
validation_people: 100

named:
  without the pixel loss: {loss.pixel: 0}
  without the local path: {decoder.local: none}
  without the siamese discriminator: {critics.design: single}
  without dynamic convolution: {critics.design: siamese}
  without the domain loss: {loss.domain: 0}
  without the symmetry loss: {loss.symmetry: 0}
  PIM1: {experts: vggface2}
  PIM2: {experts: lightcnn29}
