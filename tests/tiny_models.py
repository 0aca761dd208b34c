"""Small random-weight models, saved as transformers saves real ones."""

from copy import deepcopy

import torch

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}
YARN_ROPE = LINEAR_ROPE | {"rope_type": "yarn", "original_max_position_embeddings": 128}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


SHAPE = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 104,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def randomized(auto_class, config):
    """Norms, biases and gains are random too, so that none can be skipped."""
    torch.manual_seed(0)
    model = auto_class.from_config(config)
    gains = [(name, each) for name, each in model.named_buffers() if name.endswith("layer_scalar")]
    for name, parameter in [*model.named_parameters(), *gains]:
        if parameter.ndim == 3 and name.endswith("gate_up_proj"):  # large enough for gpt-oss to clamp some
            parameter.data.normal_(0, 3 * config.get_text_config().hidden_size ** -0.5)
        elif parameter.ndim == 3 and name.endswith("down_proj"):
            parameter.data.normal_(0, 0.04)
        elif name.endswith("A_log"):  # a state that fades slowly, so that a wrong one shows
            parameter.data.normal_(-3, 1)
        elif name.endswith("conv1d.weight"):
            parameter.data.normal_(0, 0.5)
        elif parameter.ndim == 2:
            parameter.data.normal_(0, 1.5 * parameter.shape[1] ** -0.5)
        else:
            parameter.data.normal_(0 if name.endswith("bias") else 1, 0.2)
    return model


def save(folder, model_type="qwen2", *, dtype=torch.float32, shard="1GB", end_tokens=None, **settings):
    """Saves a model with no tokenizer."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(model_type, **SHAPE | deepcopy(settings))
    model = randomized(AutoModelForCausalLM, config)
    if end_tokens:
        model.generation_config.eos_token_id = end_tokens
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return folder


def save_chat_model(folder, **settings):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.save_pretrained(folder)
    chat = {"vocab_size": len(tokenizer), "max_position_embeddings": 8192, "eos_token_id": 2}
    return save(folder, **chat | settings)


def save_byte_model(folder, **settings):
    """A chat model that needs no download: its tokens are ChatML's three, the 256 bytes, " A" and " B"."""
    from marc_engine.bench.vocabulary import save_tokenizer

    save(folder, "llama", **{"vocab_size": 261, "eos_token_id": 2} | settings)
    save_tokenizer(folder, 261, " A B")
    return folder


def reference(folder, dtype=torch.float32):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()


def greedy(model, prompt, max_tokens, **settings):
    """The tokens that transformers generates after `prompt`, with the end token if it came."""
    ids = torch.tensor([prompt], device=model.device)
    mask = torch.ones_like(ids)
    out = model.generate(ids, attention_mask=mask, max_new_tokens=max_tokens, do_sample=False, **settings)
    return out[0, len(prompt) :].tolist()
