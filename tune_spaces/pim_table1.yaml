# PIM's Table 1, for GPUs. Give --judge, and put your own sets here. The sweep ranks the rows
# by that judge. For the paper's figure, each model's own recognizer, run `stylefnm evaluate
# multipie-1` on each trial: it gives the baselines b1 and b2 too.
preset: pim
wild: data/multipie
normal: data/multipie
target: data/unlabelled
validation_people: 100
register: none

named:
  without the pixel loss: {loss.pixel: 0}
  without the local path: {decoder.local: none}
  without the siamese discriminator: {critics.design: single}
  without dynamic convolution: {critics.design: siamese}
  without the domain loss: {loss.domain: 0}
  without the symmetry loss: {loss.symmetry: 0}
  PIM1: {experts: vggface2}
  PIM2: {experts: lightcnn29}
