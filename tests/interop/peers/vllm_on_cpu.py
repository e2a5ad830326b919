"""Lets vLLM's CUDA wheel decode greedily on a CPU. Import this before vLLM.

The wheel lacks its CPU kernels, so plain PyTorch stands in for them. Reading the config, the
models' code, the loaders and the scheduler all stay vLLM's own.
"""
# ruff: noqa: E402 (The order of these imports matters.)

import os
from collections.abc import Callable, Iterator
from typing import Any

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_MLA_DISABLE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
)
# Where this is empty, vLLM takes Triton to be usable.
os.environ.pop("CUDA_VISIBLE_DEVICES", None)

import torch
from torch import Tensor
from vllm.platforms.interface import CpuArchEnum, Platform

# On x86 it would choose a runner that needs Triton.
Platform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)

from vllm import _cpu_ops
from vllm.model_executor.kernels import linear
from vllm.model_executor.layers.fused_moe.experts import cpu_moe
from vllm.model_executor.models import registry
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

ENGINE_OPTIONS: dict[str, Any] = {
    "enforce_eager": True,
    "max_model_len": 128,
    "max_num_seqs": 4,
    "kv_cache_memory_bytes": 2**26,
    "compilation_config": {"custom_ops": ["none"]},
    "kernel_config": {"enable_jit_warmup": False},
}
FP8_BLOCK = 128


def kernel(function: Callable[..., Any]) -> None:
    setattr(_cpu_ops, function.__name__, function)


def requests_in(batch: Tensor, starts: Tensor) -> Iterator[tuple[int, int, slice]]:
    """Each request's place in the batch, its row in the tables, and its tokens in this step."""
    for place, row in enumerate(batch.tolist()):
        yield place, row, slice(int(starts[place]), int(starts[place + 1]))


def length_of(tokens: slice) -> int:
    return tokens.stop - tokens.start


@kernel
def gather_block_table_cpu(table, gathered, batch, counts, _):
    for place, row in enumerate(batch.tolist()):
        gathered[place, : counts[row]] = table[row, : counts[row]]


@kernel
def compute_slot_mapping_cpu(table, slots, batch, starts, positions, size, is_used, padding):
    slots.fill_(padding)
    if is_used:
        for _, row, tokens in requests_in(batch, starts):
            block = table[row, positions[tokens] // size]
            slots[tokens] = block * size + positions[tokens] % size


@kernel
def prepare_prefill_inputs_cpu(inputs, _, batch, starts, history, prompt_lengths, computed):
    for _, row, tokens in requests_in(batch, starts):
        if computed[row] < prompt_lengths[row]:
            inputs[tokens] = history[row].narrow(0, computed[row], length_of(tokens))


@kernel
def prepare_pos_seq_lens_cpu(batch, starts, computed, positions, lengths):
    lengths.zero_()
    for place, row, tokens in requests_in(batch, starts):
        lengths[place] = computed[row] + length_of(tokens)
        positions[tokens] = torch.arange(computed[row], lengths[place])


@kernel
def combine_sampled_and_draft_tokens_cpu(inputs, batch, last, starts, lengths, prompt_lengths, *_):
    ends = starts[1 : len(batch) + 1].long() - 1
    for place, row in enumerate(batch.tolist()):
        if lengths[place] > prompt_lengths[row]:
            inputs[ends[place]] = int(last[row])
    return ends


@kernel
def post_update_cpu(batch, computed, last, _, sampled, counts, rejected, starts, history, totals):
    for place, row, tokens in requests_in(batch, starts):
        if row < 0:
            continue
        computed[row] += length_of(tokens) - rejected[place]
        if counts[place]:
            last[row] = history[row, totals[row]] = int(sampled[place, 0])
            totals[row] += 1


@kernel
def get_prompt_logprobs_token_ids_cpu(_, starts, batch, computed, history):
    following = [
        history[row].narrow(0, computed[row] + 1, length_of(tokens))
        for _, row, tokens in requests_in(batch, starts)
    ]
    return torch.cat(following).long()


@kernel
def gumbel_sample_cpu(logits, *_):
    return logits.argmax(dim=-1)


@kernel
def cpu_attn_get_scheduler_metadata(**_):
    return None


@kernel
def cpu_attn_reshape_and_cache(keys, values, key_cache, value_cache, slots, *_, **__):
    (used,) = torch.where(slots >= 0)
    blocks, places = slots[used] // key_cache.shape[2], slots[used] % key_cache.shape[2]
    key_cache[blocks, :, places] = keys[used]
    value_cache[blocks, :, places] = values[used]


@kernel
def cpu_attention_with_kv_cache(query, output, seq_lens, sliding_window, softcap, **given):
    assert given["s_aux"] is None, "attention sinks have no stand-in"
    for place, length, tokens in requests_in(seq_lens, given["query_start_loc"]):
        where = torch.arange(length)
        size = given["key_cache"].shape[2]
        keys, values = (
            cache[given["block_table"][place, where // size], :, where % size]
            .repeat_interleave(query.shape[1] // cache.shape[1], dim=1)
            .float()
            for cache in (given["key_cache"], given["value_cache"])
        )
        scores = given["scale"] * torch.einsum("qhd,khd->hqk", query[tokens].float(), keys)
        if softcap:
            scores = (scores / softcap).tanh() * softcap
        age = where[length - length_of(tokens) :, None] - where
        is_seen = (age >= 0) & ((age < sliding_window) | (sliding_window <= 0))
        weights = scores.where(is_seen, -torch.inf).softmax(dim=-1)
        output[tokens] = torch.einsum("hqk,khd->qhd", weights, values)


def run_experts(inputs, gate_up, down, weights, chosen):
    total = torch.zeros(inputs.shape)
    for expert in range(len(down)):
        share = (weights * (chosen == expert)).sum(dim=-1, keepdim=True)
        gate, up = (inputs.float() @ gate_up[expert].float().T).chunk(2, dim=-1)
        total += share * ((torch.nn.functional.silu(gate) * up) @ down[expert].float().T)
    return total


def cpu_fused_moe(output, inputs, gate_up, down, bias, _, weights, chosen, activation, *__):
    assert bias is None and activation == "silu", "only plain SwiGLU experts have a stand-in"
    output.copy_(run_experts(inputs, gate_up, down, weights, chosen))


def dequantized(codes: Tensor, scales: Tensor) -> Tensor:
    for axis in (-2, -1):
        if scales.shape[axis] not in (1, codes.shape[axis]):
            scales = scales.repeat_interleave(FP8_BLOCK, axis).narrow(axis, 0, codes.shape[axis])
    return codes.float() * scales


def run_fp8_experts(self, output, hidden_states, w1, w2, topk_weights, topk_ids, **_):
    gate_up, down = dequantized(w1, self.w1_scale), dequantized(w2, self.w2_scale)
    output.copy_(run_experts(hidden_states, gate_up, down, topk_weights, topk_ids))


class BlockFp8Linear(linear.BlockWiseTorchFp8LinearKernel):
    @classmethod
    def is_supported(cls, compute_capability=None):
        return True, None

    def apply_block_scaled_mm(self, A, B, As, Bs):
        inputs = A.float() * As.repeat_interleave(FP8_BLOCK, dim=1)
        return (inputs @ dequantized(B, Bs).T).to(self.config.out_dtype)


linear._POSSIBLE_FP8_BLOCK_KERNELS[linear.PlatformEnum.CPU] = [BlockFp8Linear]
torch.ops._C.init_cpu_memory_env = lambda _: None
cpu_moe.CPUUnquantizedExperts.output_alignment = 1
cpu_moe.cpu_prepack_moe_weight = lambda weight, _: weight.data
cpu_moe.cpu_fused_moe = cpu_fused_moe
cpu_moe.prepare_fp8_moe_layer_for_cpu = lambda *kernels: kernels
cpu_moe.CPUExpertsFp8._supports_current_device = staticmethod(lambda: True)
cpu_moe.CPUExpertsFp8._supports_quant_scheme = staticmethod(lambda *_: True)
cpu_moe.CPUExpertsFp8.apply = run_fp8_experts
CPUAttentionBackend.get_supported_head_sizes = classmethod(lambda _: [])
# Another process would not have these stand-ins.
registry._run_in_subprocess = lambda function: function()
