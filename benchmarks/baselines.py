"""What cachetool is timed against.

Stock is what a researcher writes: the textbook network in float32, with ImageFolder and DataLoader. Tuned is
that network with channels-last tensors, bfloat16 where native, the allocator set up as cachetool sets it, its
best batch size, and images already in memory.
"""

import tempfile
from contextlib import nullcontext

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import cache_tool
from benchmarks.harness import Work, device, timed
from benchmarks.textbook import textbook_base, textbook_followup
from cache_tool.system import hardware, process


def on_gpu():
    return device().type == "cuda"


def augment(size=224):
    resize = size * 8 // 7
    square = [transforms.Resize(resize), transforms.CenterCrop(resize)]
    return [*square, transforms.RandomCrop(size), transforms.RandomHorizontalFlip()]


def native(enabled=True):
    if enabled and (on_gpu() or hardware.cpu_has_bfloat16()):
        return torch.autocast(device().type, torch.bfloat16)
    return nullcontext()


def _loader(images, count, steps=None, batch=64, workers=None):
    steps = steps or augment()
    dataset = ImageFolder(images, transforms.Compose([*steps, transforms.ToTensor()]))
    rows = np.linspace(0, len(dataset) - 1, count).astype(int)
    return DataLoader(
        Subset(dataset, rows), batch, shuffle=True, num_workers=hardware.cores() if workers is None else workers
    )


def _job(task, erf, classes, layout=torch.contiguous_format, width=1.0):
    """Two functions: from images to the input of what is trained, and one step of training that."""
    base = textbook_base(erf, classes, width).to(device(), memory_format=layout)
    if task == "train":
        prepare, networks = (lambda images: images), [base]
    else:
        prepare = torch.no_grad()(base[:-3].eval())
        kinds = [] if task == "extract" else task.split("+")
        networks = [
            textbook_followup(kind, int(1024 * width), classes).to(device(), memory_format=layout) for kind in kinds
        ]
    steps = []
    for network in networks:
        optimiser = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, fused=layout == torch.channels_last)

        def step(inputs, labels, network=network, optimiser=optimiser):
            loss = nn.functional.cross_entropy(network(inputs), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

        step.network = network
        steps.append(step)
    return prepare, steps


def stock(task, erf, images, count=64, classes=8):
    """``task`` is train, extract, or the follow-ups to train one after another, joined by +."""
    (prepare, steps), loader = _job(task, erf, classes), _loader(images, count, batch=min(count, 64))

    def run():
        for step in steps or [None]:
            for batch, labels in loader:
                inputs = prepare(batch.to(device()))
                if step:
                    step(inputs, labels.to(device()))
                else:
                    with tempfile.TemporaryFile() as file:
                        np.save(file, inputs.cpu().numpy())

    return Work(run, count)


def tuned(task, erf, images, count=64, classes=8, scored=0, size=224, width=1.0):
    """Extraction is in float32, as plain bfloat16 misses the 1% bound, and is not charged for writing.

    After training, ``scored`` of the images are classified, as a test split is after each epoch.
    """
    pixels, labels = next(iter(_loader(images, count, augment(size), count, workers=0)))
    process.keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    pixels, labels = pixels.to(device(), memory_format=torch.channels_last), labels.to(device())
    prepare, steps = _job(task, erf, classes, torch.channels_last, width)

    def fastest(function, sizes):
        def seconds(size):
            function(size)
            return min(timed(lambda: function(size)) for _ in range(2)) / size

        return min([size for size in sizes if size <= count] or [count], key=seconds)

    def forward(batch):
        with native(task != "extract"):
            return prepare(batch)

    def train(step, inputs, labels):
        with native():
            step(inputs, labels)

    micro = (
        count
        if task == "train"
        else fastest(lambda n: forward(pixels[:n]), (32, 64, 256) if on_gpu() else (1, 2, 4, 8))
    )
    inputs = torch.cat([forward(some) for some in pixels[: 256 if on_gpu() else 64].split(micro)]) if steps else None
    sizes = (64, 256) if on_gpu() else (4, 8, 32) if task == "train" else (16, 64)
    batches = [fastest(lambda n, step=step: train(step, inputs[:n], labels[:n]), sizes) for step in steps]

    def run():
        for step, batch in zip(steps, batches, strict=True):
            for some, own in zip(pixels.split(batch), labels.split(batch), strict=True):
                train(step, torch.cat([forward(few) for few in some.split(micro)]), own)
            for some in pixels[:scored].split(batch) if scored else ():
                with torch.no_grad(), native():
                    step.network.eval()(torch.cat([forward(few) for few in some.split(micro)])).argmax(1)
            step.network.train()
        for some in () if steps else pixels.split(micro):
            forward(some)

    return Work(run, count, extra={"batch": batches or micro})


def matmul():
    """The machine's rate in multiply-adds, at the precision that training uses."""
    with native():
        side = 8192 if on_gpu() else 2048
        a, layer = torch.rand(1, side, side // 32, 32, device=device()), nn.Conv2d(side, side, 1, device=device())
        dtype = layer(a).dtype
    a, layer = a.to(dtype, memory_format=torch.channels_last), layer.to(dtype, memory_format=torch.channels_last)
    matrix = torch.rand(side, side, device=device()).to(dtype)
    # The two go to different libraries, and either may be the faster.
    products = [torch.no_grad()(lambda: layer(a)), lambda: matrix @ matrix]
    return Work(min(products, key=lambda product: min(timed(product) for _ in range(4))), side**3)


def decode(images, count):
    loader = _loader(images, count, augment()[:2], batch=8)
    return Work(lambda: sum(1 for _ in loader), count)


def hook_loop(images, count, name, layer):
    """A forward hook on a timm model, with the library's transform, saving float32."""
    import timm

    model = timm.create_model(name, pretrained=True).eval().to(device())
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    loader = DataLoader(Subset(ImageFolder(images, transform), range(count)), 32, num_workers=hardware.cores())
    kept = []
    model.get_submodule(layer).register_forward_hook(lambda *call: kept.append(call[2].cpu().numpy()))

    @torch.no_grad()
    def run():
        for batch, _ in loader:
            model(batch.to(device()))
        with tempfile.TemporaryFile() as file:
            np.save(file, np.concatenate(kept))

    return Work(run, count, kept.clear)


def hooks_and_corrcoef(images, count, erfs):
    """RSA as a plain script: keep every unit's output for all images, then np.corrcoef."""
    loader = _loader(images, count, [transforms.Resize(256), transforms.CenterCrop(224)], batch=8)

    @torch.no_grad()
    def run():
        for erf in erfs:
            model, kept, done = textbook_base(erf, 50).eval().to(device()), {}, [0]

            def keep(layer, given, made, kept=kept, done=done):
                if layer not in kept:
                    kept[layer] = np.empty((count, made[0].numel()), np.float32)
                kept[layer][done[0] : done[0] + len(made)] = made.flatten(1).cpu().numpy()

            for layer in [*model[3:13], *model[-2:]]:
                layer.register_forward_hook(keep)
            for batch, _ in loader:
                model(batch.to(device()))
                done[0] += len(batch)
            while kept:
                1 - np.corrcoef(kept.popitem()[1])

    return Work(run)


def mirc_recursion(base, crops, erf, width, levels=10):
    """Each image's deepest level, by a recursion that classifies a node's four children in one batch."""
    with np.load(crops) as arrays:
        pixels, labels = torch.from_numpy(arrays["pixels"]).permute(0, 3, 1, 2).contiguous() / 255, arrays["labels"]
    ours = cache_tool.load_base(base)
    model = textbook_base(erf, ours.head.out_features, width).eval()
    model.load_state_dict(dict(zip(model.state_dict(), ours.state_dict().values(), strict=True)))
    model, side, found = model.to(device()), pixels.shape[-1], {}

    def deepest(image, label, level, left, top):
        if level == levels:
            return level
        outer, inner = round(side * 0.75**level), round(side * 0.75 ** (level + 1))
        corners = [(x, y) for x in (left, left + outer - inner) for y in (top, top + outer - inner)]
        patches = torch.stack([image[:, y : y + inner, x : x + inner] for x, y in corners])
        right = (model(nn.functional.interpolate(patches, side, mode="bilinear")).argmax(1) == label).tolist()
        return max([level, *(deepest(image, label, level + 1, *c) for c, ok in zip(corners, right, strict=True) if ok)])

    @torch.no_grad()
    def run():
        pairs = zip(pixels.to(device()), labels.tolist(), strict=True)
        found["levels"] = [deepest(i, c, 0, 0, 0) if model(i[None]).argmax() == c else None for i, c in pairs]

    return Work(run, len(labels), extra=found)
