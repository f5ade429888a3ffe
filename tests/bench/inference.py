"""Times oxccl's operator beside DeepSpeed's all-reduce, and tensor-parallel generation."""

import argparse
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from deepspeed.ops.op_builder.cpu.comm import ShareMemCommBuilder  # type: ignore[import-not-found]
from transformers import AutoModelForCausalLM, AutoTokenizer  # type: ignore[import-not-found]

from harness import Harness, Round, main, median_time, report, report_cells, sizes, speed_up

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Explain why the sky is blue, in three paragraphs."
TOKENS = 32

Model = Any


@cache
def deepspeed() -> Any:
    """DeepSpeed's kernel, which is compiled on first use."""
    os.environ["LOCAL_SIZE"] = "2"
    kernel, rank = ShareMemCommBuilder().load(verbose=False), dist.get_rank()
    kernel.initialize(2, rank)
    # It never removes its files. Once both ranks have mapped them, they need no names.
    dist.barrier()
    job = f"{os.getuid()}_{os.environ['MASTER_ADDR']}_{os.environ['MASTER_PORT']}"
    Path(f"/dev/shm/deepspeed_allreduce_buffer_{job}_{rank}").unlink()
    return kernel


def operators(harness: Harness, options: argparse.Namespace) -> None:
    has_avx512, name = deepspeed().vector_kernel_level() >= 2, dist.group.WORLD.group_name
    theirs, ours = torch.ops.deepspeed.inference_all_reduce_, torch.ops.oxccl.all_reduce_

    def cell(size: int, dtype: torch.dtype) -> list[Round]:
        tensor = torch.zeros(size // dtype.itemsize, dtype=dtype)
        call = partial(ours, tensor, name)
        if has_avx512 or dtype == torch.float32:
            return harness.cell([[partial(theirs, tensor)], [call]], tensor, tensor, count)
        harness.cell([[partial(dist.all_reduce, tensor, group=gloo)], [call]], tensor, tensor, 0)
        calls = [partial(theirs, tensor.view(torch.float32)), call]
        return harness.rounds([harness.turn([one], tensor, tensor) for one in calls], count)

    gloo, count = dist.new_group(backend="gloo"), 3 * options.rounds
    report("\nAll-reduce operators: DeepSpeed / oxccl")
    if not has_avx512:
        report("DeepSpeed's bf16 needs AVX-512, so in that column it sums as many bytes of f32")
    types = {"f32": torch.float32, "bf16": torch.bfloat16}
    report_cells({n: {t: cell(n, types[t]) for t in types} for n in sizes(1024, options.seed)})


class TensorParallel:
    """This rank's half of a Llama model, split as in Megatron-LM, with two all-reduces a layer."""

    all_reduce: Callable[[torch.Tensor], object]
    group: Any

    def __init__(self, model: Model) -> None:
        config, self.model = model.config, model
        # Nine query heads share three key heads, so each query head takes a copy of its own.
        heads = self.half(config.num_attention_heads)
        shared = heads // (config.num_attention_heads // config.num_key_value_heads)
        queries, keys = (
            (config.head_dim * one[:, None] + torch.arange(config.head_dim)).flatten()
            for one in (heads, shared)
        )
        neurons = self.half(config.intermediate_size)
        for layer in model.model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            attention.num_key_value_groups = 1
            self.keep(0, queries, attention.q_proj)
            self.keep(0, keys, attention.k_proj, attention.v_proj)
            self.keep(0, neurons, mlp.gate_proj, mlp.up_proj)
            for linear, inputs in (attention.o_proj, queries), (mlp.down_proj, neurons):
                self.keep(1, inputs, linear)
                linear.register_forward_hook(self.sum)
        self.keep(0, self.half(config.vocab_size), model.lm_head)
        model.lm_head.register_forward_hook(self.join)

    @staticmethod
    def half(count: int) -> torch.Tensor:
        return torch.arange(count).tensor_split(2)[dist.get_rank()]

    @staticmethod
    def keep(dimension: int, indices: torch.Tensor, *linears: torch.nn.Linear) -> None:
        for linear in linears:
            linear.weight = torch.nn.Parameter(linear.weight.index_select(dimension, indices))

    def sum(self, _linear: object, _inputs: object, partial_sums: torch.Tensor) -> None:
        self.all_reduce(partial_sums)

    def join(self, _linear: object, _inputs: object, logits: torch.Tensor) -> torch.Tensor:
        """Generation asks for the last position's logits alone, so the halves lie end to end."""
        whole = torch.empty(2 * logits.numel())
        dist.all_gather_single(whole, logits.flatten(), self.group)
        return whole.view(1, 1, -1)


def generation(harness: Harness, options: argparse.Namespace) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    generate = partial(model.generate, **prompt, **lengths, do_sample=False)
    expected = generate()
    report(f"\n{MODEL}, unsplit: {tokenizer.decode(expected[0, -TOKENS:])!r}")

    deepspeed()
    split, gloo, world = TensorParallel(model), dist.new_group(backend="gloo"), dist.group.WORLD
    name = world.group_name
    # Each is an all-reduce, and the group that gathers the logits.
    contenders: dict[str, tuple[Callable[[torch.Tensor], object], Any]] = {
        "Gloo": (partial(dist.all_reduce, group=gloo), gloo),
        "DeepSpeed's operator": (torch.ops.deepspeed.inference_all_reduce_, gloo),
        "oxccl": (dist.all_reduce, world),
        "oxccl's operator": (lambda tensor: torch.ops.oxccl.all_reduce_(tensor, name), world),
    }

    def answer(contender: str) -> None:
        split.all_reduce, split.group = contenders[contender]
        assert torch.equal(generate(), expected), f"{contender} gave other tokens"

    turns = [partial(harness.back_to_back, [partial(answer, one)]) for one in contenders]
    rounds = harness.rounds(turns, options.rounds)
    for index, contender in enumerate(contenders):
        rate = TOKENS * 1e6 / median_time(rounds, index)
        report(f"{contender}: {rate:.1f} tokens a second, speed-up {speed_up(rounds, index):.2f}")


if __name__ == "__main__":
    main(__doc__, [operators, generation])
