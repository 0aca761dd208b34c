"""The model families that run natively. Each is a description, which `llm/model.py` follows."""

from marc_engine.llm.families import gemma, gpt_oss, granite, llama, mistral, olmo, phi, qwen, qwen3_5

FAMILIES = {
    "gemma3_text": gemma.GEMMA3,
    "gemma4_text": gemma.GEMMA4,
    "gemma4_unified_text": gemma.GEMMA4_UNIFIED,
    "gpt_oss": gpt_oss.GPT_OSS,
    "granite": granite.GRANITE,
    "llama": llama.LLAMA,
    "ministral3": mistral.MINISTRAL3,
    "mistral": mistral.MISTRAL,
    "olmo3": olmo.OLMO3,
    "phi3": phi.PHI3,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
    "qwen3_5_moe_text": qwen3_5.QWEN3_5_MOE,
    "qwen3_5_text": qwen3_5.QWEN3_5,
    "qwen3_moe": qwen.QWEN3_MOE,
    "smollm3": llama.SMOLLM3,
}
"""By `model_type`."""

MULTIMODAL = {
    "gemma3": "Gemma3ForConditionalGeneration",
    "gemma4": "Gemma4ForConditionalGeneration",
    "gemma4_unified": "Gemma4UnifiedForConditionalGeneration",
    "mistral3": "Mistral3ForConditionalGeneration",
    "qwen3_5": "Qwen3_5ForConditionalGeneration",
    "qwen3_5_moe": "Qwen3_5MoeForConditionalGeneration",
}
"""The architectures whose `text_config` may be of a family. Only their text model is loaded."""
