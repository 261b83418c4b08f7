"""Continues a batch of prompts with Llama. It knows nothing of metafx.

python -m metafx --device h100 generate.py
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

SIZES = {
    "7b": LlamaConfig(max_position_embeddings=4096),
    "tiny": LlamaConfig(
        vocab_size=512, hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", choices=SIZES, default="7b")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--prompt", type=int, default=1024)
    parser.add_argument("--new-tokens", type=int, default=128)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    config = SIZES[args.size]
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    model = AutoModelForCausalLM.from_config(config, dtype=dtype).to(device).eval()

    prompts = torch.randint(3, config.vocab_size, (args.batch_size, args.prompt)).to(device)
    tokens = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        min_new_tokens=args.new_tokens,
        max_new_tokens=args.new_tokens,
        do_sample=True,
        top_p=0.9,
        pad_token_id=0,
    )
    print(f"generated {tokens.shape[1] - args.prompt} tokens for each of {len(tokens)} prompts")


if __name__ == "__main__":
    main()
