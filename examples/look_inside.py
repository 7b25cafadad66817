"""What each layer of a belief network and of a denoising stack learns (Erhan et al. 2009).

With --patches, the data is an .npz file of grey photographs, or any image data, cut into whitened 12x12 patches.
"""

import numpy as np
from common import options
from sklearn.metrics.pairwise import cosine_similarity

import keras_dbn as kd

args = options(__doc__, epochs=5, layers=[500, 500, 500], patches=0, patch_size=12)
if not args.patches:
    x, visible, subject = kd.datasets.load(args.data).x_train, "bernoulli", "digits"
else:
    photos = np.load(args.data).values() if args.data.endswith(".npz") else kd.datasets.load(args.data).x_train
    grey = [photo.mean(axis=2) if photo.ndim == 3 else photo for photo in photos]
    x, visible, subject = kd.datasets.whitened_patches(grey, args.patches, args.patch_size), "gaussian", "patches"

# Sparse units stand for one thing each, and weight decay clears what they do not use: both make pictures readable.
sparsity, noise, upper_noise = (0.03, 1.5, 0.15) if args.patches else (0.07, 0.5, 0.5)
first, *upper = args.layers
upper_options = {"sampler": "cd", "sparsity": 0.1} if args.patches else {"sparsity": 0.05, "sparsity_cost": 0.1}
stacks = {
    "dbn": [
        kd.RBMLayer(first, visible, sampler="cd", sparsity=sparsity, learn_variance=False),
        *(kd.RBMLayer(width, **upper_options) for width in upper),
    ],
    "denoising": [
        kd.DenoisingDense(first, kd.corruption.Gaussian(noise), sparsity=sparsity, sparsity_cost=3),
        *(
            kd.DenoisingDense(width, kd.corruption.Gaussian(upper_noise), sparsity=0.07, sparsity_cost=3)
            for width in upper
        ),
    ],
}
for name, layers in stacks.items():
    upper_decay = 0.01 if args.patches else 0.15  # sparse codes of patches give a weak signal
    decays = [0.15] + [upper_decay] * len(upper)
    optimizer = [kd.DecayingAdam(0.01, kernel_decay=decay, beta_1=0.5, epsilon=1e-3) for decay in decays]
    kd.greedy_pretrain(layers, x, args.epochs, optimizer=optimizer, seed=args.seed, verbose=0)
    viz, units = kd.FeatureVisualizer(layers, data=x), range(min(36, *args.layers))
    optima = {f"Layer {index}": viz.maximize(index, units, steps=150, report=True) for index in range(len(layers))}
    for heading, found in optima.items():
        flat = viz.standardize(found.inputs).reshape(len(units), -1)
        distinct = np.sum((cosine_similarity(flat) >= 0.9).sum(axis=1) == 1)
        print(f"{name}, {heading}: {distinct} of {len(units)} pictures are unlike every other, ", end="")
        print(f"and the median cosine between nine restarts is {np.median(found.agreement):.3f}")
    pictures = {heading: viz.along_data(viz.standardize(found.inputs)) for heading, found in optima.items()}
    kd.plots.panels(pictures).savefig(args.out / f"{subject}_{name}_layers.png")
    if name == "dbn":
        viz.compare(1, units).savefig(args.out / f"{subject}_methods.png")
        samples = kd.DeepBeliefNetwork(layers).sample(48, mean=True)
        kd.plots.grid(samples, columns=12, title="DBN samples").savefig(args.out / f"{subject}_dbn_samples.png")
