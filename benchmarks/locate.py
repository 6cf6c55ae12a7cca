"""Measure `opvet.locate` on real architectures. It needs transformers.

python benchmarks/locate.py right [NAME...]     right models, which must raise no alarm
python benchmarks/locate.py faults [--seed N]   faults planted at random places
python benchmarks/locate.py speed               100 million parameters, beside a float64 step
"""

import argparse
import contextlib
import copy
import os
import random
import resource
import sys
import tempfile
import time
import warnings
from collections import Counter
from itertools import product

os.environ.setdefault("OMP_NUM_THREADS", "1")
warnings.simplefilter("ignore")

import torch  # noqa: E402
import transformers  # noqa: E402

import opvet  # noqa: E402

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
ERRORS = {"float32": 0.01, "bfloat16": 0.05}
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 200}


def tokens(model, batch=2, length=16):
    ids = torch.randint(1, model.config.vocab_size, (batch, length))
    return model, (ids,), {"labels": ids}


def llama(dtype):
    config = transformers.LlamaConfig(**SMALL, intermediate_size=160, num_key_value_heads=2)
    return tokens(transformers.LlamaForCausalLM(config).to(getattr(torch, dtype)))


def gpt2(dtype):
    config = transformers.GPT2Config(n_embd=64, n_layer=2, n_head=4, vocab_size=200, n_positions=32)
    return tokens(transformers.GPT2LMHeadModel(config).to(getattr(torch, dtype)))


def bert(dtype):
    config = transformers.BertConfig(**SMALL, intermediate_size=128, max_position_embeddings=32)
    model, (ids,), kwargs = tokens(transformers.BertForMaskedLM(config).to(getattr(torch, dtype)))
    mask = torch.ones_like(ids)
    mask[1, 11:] = 0
    return model, (ids,), kwargs | {"attention_mask": mask}


def resnet(dtype):
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 1])
    model = transformers.ResNetForImageClassification(config).to(getattr(torch, dtype))
    images = torch.randn(4, 3, 32, 32).to(getattr(torch, dtype))
    return model, (images,), {"labels": torch.randint(2, (4,))}


def minilm(dtype):
    """Pretrained weights, on real text."""
    model = transformers.AutoModel.from_pretrained(PRETRAINED).to(getattr(torch, dtype))
    texts = ["The loss began to drift after the new kernel went in.", "Which operator is wrong?"]
    batch = transformers.AutoTokenizer.from_pretrained(PRETRAINED)(texts, padding=True)
    return model.train(), (), {name: torch.tensor(it) for name, it in batch.items()}


def paddle_transformer(dtype):
    import paddle

    model = paddle.nn.Transformer(32, 4, 1, 1, 64, activation="gelu").to(dtype=dtype)
    source, target = (paddle.randn([2, length, 32]).astype(dtype) for length in (12, 9))
    mask = model.generate_square_subsequent_mask(9).astype(dtype)
    return model, (source, target), {"tgt_mask": mask}


def paddle_resnet(dtype):
    import paddle
    from paddle.vision.models.resnet import BasicBlock

    nn = paddle.nn
    stem = nn.Conv2D(3, 16, 3, padding=1), nn.BatchNorm2D(16), nn.ReLU(), nn.MaxPool2D(2)
    head = nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(16, 10)
    model = nn.Sequential(*stem, BasicBlock(16, 16), BasicBlock(16, 16), *head).to(dtype=dtype)
    return model, (paddle.randn([4, 3, 16, 16]).astype(dtype),), {}


MODELS = [llama, gpt2, bert, resnet, paddle_transformer, paddle_resnet]


def settings(builds):
    """On a CPU, Paddle has no matrix product or convolution in bfloat16."""
    pairs = product(builds, ERRORS)
    return [it for it in pairs if it[1] == "float32" or "paddle" not in it[0].__name__]


def built(build, dtype, seed):
    torch.manual_seed(seed)
    if build.__name__.startswith("paddle"):
        import paddle

        paddle.seed(seed)
    return build(dtype)


def verdict(model, args, kwargs, against):
    start = time.process_time()
    try:
        result = opvet.locate(model, *args, against=against, kwargs=kwargs)
    except (opvet.Mismatch, opvet.Inconclusive) as raised:
        result = raised
    return result, time.process_time() - start


def right(names, seed):
    builds = [it for it in (*MODELS, minilm) if it.__name__ in names or not names]
    for build, dtype in settings(builds):
        model, args, kwargs = built(build, dtype, seed)
        references = {"none": None, "copy": copy.deepcopy(model)}
        if getattr(model, "_supports_sdpa", False):
            references["eager"] = copy.deepcopy(model).float()
            references["eager"].set_attn_implementation("eager")
        for title, against in references.items():
            result, seconds = verdict(model, args, kwargs, against)
            print(f"{build.__name__} {dtype}, against {title} ({seconds:.1f} s): ", end="")
            print(f"ALARM {result}" if isinstance(result, Exception) else result, flush=True)


def scaled(tensor, forward, backward):
    """The tensor times one factor, whose gradient is the cotangent times another."""
    is_torch = isinstance(tensor, torch.Tensor)
    base = torch.autograd.Function if is_torch else sys.modules["paddle"].autograd.PyLayer

    class Planted(base):
        @staticmethod
        def forward(ctx, x):
            return x * forward

        @staticmethod
        def backward(ctx, cotangent):
            return cotangent * backward

    return Planted.apply(tensor)


def is_tracked(value):
    return getattr(value, "requires_grad", False) or not getattr(value, "stop_gradient", True)


def with_first_changed(value, change):
    """Change the first tracked tensor among a module's arguments or results."""
    if is_tracked(value):
        return change(value)
    items = list(value.items() if isinstance(value, dict) else enumerate(value))
    key, first = next(item for item in items if is_tracked(item[1]))
    if isinstance(value, dict):
        value[key] = change(first)
        return value
    return tuple(change(first) if at == key else item for at, item in items)


def plant(layer, kind, factor):
    """`value` scales a result and `gradient` its cotangent. `argument` scales the gradient for the
    first argument, and leaves those for parameters right."""
    forward, factors = layer.forward, ((factor, factor) if kind == "value" else (1, factor))

    def change(tensor):
        return scaled(tensor, *factors)

    def faulty(*args, **kwargs):
        if kind != "argument":
            result = forward(*args, **kwargs)
            return with_first_changed(result, change) if has_tracked(result) else result
        return forward(*with_first_changed(args, change) if has_tracked(args) else args, **kwargs)

    vars(layer)["forward"] = faulty


def has_tracked(value):
    items = value.values() if isinstance(value, dict) else value
    return is_tracked(value) or (isinstance(value, dict | tuple) and any(map(is_tracked, items)))


def places(model, args, kwargs):
    """Each module that runs, with each kind of fault that can be planted in it."""
    found, handles = {}, []
    is_torch = isinstance(model, torch.nn.Module)
    for path, layer in model.named_modules() if is_torch else model.named_sublayers():

        def note(layer, inputs, result, path=path):
            kinds = ["value", "gradient"] + ["argument"] * has_tracked(inputs)
            found.update({(path, kind): layer for kind in kinds if has_tracked(result)})

        hook = layer.register_forward_hook if is_torch else layer.register_forward_post_hook
        handles.append(hook(note))
    model(*args, **kwargs)
    for handle in handles:
        handle.remove()
    return found


def faults(seed, count):
    rng, tally, options = random.Random(seed), Counter(), settings(MODELS)
    for number in range(count):
        build, dtype = options[number % len(options)]
        model, args, kwargs = built(build, dtype, rng.getrandbits(31))
        reference = copy.deepcopy(model)
        (path, kind), layer = rng.choice(list(places(model, args, kwargs).items()))
        plant(layer, kind, 1 + rng.choice([-1, 1]) * ERRORS[dtype])
        # A module that is scaled in values and gradient alike is wrong only beside a reference.
        against = reference if kind == "value" or rng.random() < 1 / 2 else None
        result, _ = verdict(model, args, kwargs, against)
        findings = result.findings if isinstance(result, opvet.Mismatch) else []
        is_named = 0 < len(findings) <= 2 and findings[0].modules[0] == path
        where = f"{build.__name__} {dtype} {path or 'model'}: {kind}"
        print("named " if is_named else "MISSED", where, "" if against else "without a reference")
        if not is_named or findings[1:]:
            print(result)
        tally["named" if is_named else "missed"] += 1
        tally["with further findings"] += len(findings) > 1
    print(dict(tally))


class OtherNorm(torch.nn.RMSNorm):
    """So that the model is not bit for bit its reference."""

    def __init__(self, original):
        super().__init__(original.weight.shape, original.variance_epsilon)


def speed(length, layers):
    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_attention_heads": 12}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=layers, vocab_size=10_000)
    torch.manual_seed(0)
    model, args, kwargs = tokens(transformers.LlamaForCausalLM(config), 1, length)
    reference = copy.deepcopy(model).double()
    reference.set_attn_implementation("eager")
    for layer in model.model.layers:
        layer.input_layernorm = OtherNorm(layer.input_layernorm)
    steps = []
    for _ in range(2):
        start = time.process_time()
        reference(*args, **kwargs).loss.backward()
        reference.zero_grad()
        steps.append(time.process_time() - start)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    result, seconds = verdict(model, args, kwargs, reference.float())
    after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{model.num_parameters():,} parameters, {length} tokens: {result}")
    print(f"CPU time: {seconds:.1f} s, or {seconds / min(steps):.1f} steps of {min(steps):.2f} s")
    print(f"peak memory of the process: {before:.2f} GiB after the step, {after:.2f} after locate")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["right", "faults", "speed"])
    parser.add_argument("names", nargs="*", help="the right models to try")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=60, help="of faults")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if options.what == "right":
            right(options.names, options.seed)
        elif options.what == "faults":
            faults(options.seed, options.count)
        else:
            speed(options.tokens, options.layers)


if __name__ == "__main__":
    main()
