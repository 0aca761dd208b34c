"""What `llama-quantize` does, through the library alone: `GGUF KIND OUT`."""

import sys

import llama_cpp as llama

if __name__ == "__main__":
    source, kind, out = sys.argv[1:]
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    sys.exit(llama.llama_model_quantize(source.encode(), out.encode(), params))
