"""Defaults that the command line shows. It must not wait for the packages that use them to be imported."""

DEFAULT_MODEL = "Qwen/Qwen2.5-7B-Instruct"
DEFAULT_ENTAILMENT = "cross-encoder/nli-deberta-v3-small"
DEFAULT_STORE = "marc-cases"
DEFAULT_EMBEDDER = "NeuML/pubmedbert-base-embeddings"
DEFAULT_STEP_TOKENS = 64
DEFAULT_MARGIN = 0.1


def room_for_cases(specialists: int) -> float:
    """The GB that the embedder and the specialists take on a GPU, with their weights and a full batch."""
    return 1.0 + 0.5 * specialists


CASE_MODELS_GB = room_for_cases(3)
