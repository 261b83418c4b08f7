"""Fine-tunes Llama with LoRA under Transformers' Trainer. It knows nothing of metafx.

python -m metafx --device h100 finetune_lora.py
"""

import argparse

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

SIZES = {
    "7b": LlamaConfig(),
    "tiny": LlamaConfig(
        vocab_size=512, hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", choices=SIZES, default="7b")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    has_gpu = torch.cuda.is_available()

    config = SIZES[args.size]
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16 if has_gpu else torch.float32)
    lora = LoraConfig(
        r=16, lora_alpha=32, lora_dropout=0.05, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"
    )
    model = get_peft_model(model, lora)

    texts = torch.randint(config.vocab_size, (64, args.length)).tolist()
    dataset = [{"input_ids": ids, "attention_mask": [1] * len(ids), "labels": ids} for ids in texts]

    training = TrainingArguments(
        output_dir="lora",
        per_device_train_batch_size=args.batch_size,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        bf16=has_gpu,
        learning_rate=2e-4,
        max_steps=args.steps,
        logging_steps=1,
        dataloader_pin_memory=has_gpu,
        report_to="none",
    )
    trainer = Trainer(model=model, args=training, train_dataset=dataset)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
