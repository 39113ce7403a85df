"""Greedy decoding around unmodified `transformers` models, compiled whole: encoder, prompt, loop and stop."""

import torch
import transformers
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache, StaticCache

STEPS = 32


class Greedy(nn.Module):
    """For a decoder-only model, or with `start` for one with an encoder."""

    def __init__(self, model, stop: int, steps: int, static: bool, start: list[int] | None = None) -> None:
        super().__init__()
        self.model = model
        self.stop = stop
        self.steps = steps
        self.static = static
        self.start = start

    def new_cache(self, prompt_length: int):
        config = self.model.config
        cache = StaticCache(config, prompt_length + self.steps) if self.static else DynamicCache()
        return EncoderDecoderCache(cache, DynamicCache()) if self.start else cache

    def forward(self, source: Tensor) -> Tensor:
        if self.start:
            encoded = self.model.get_encoder()(source)
            ids = torch.tensor([self.start])
        else:
            ids = source
        cache = self.new_cache(ids.shape[1])
        tokens = []
        for _ in range(self.steps):
            inputs = {"encoder_outputs": encoded, "decoder_input_ids": ids} if self.start else {"input_ids": ids}
            logits = self.model(**inputs, past_key_values=cache, use_cache=True).logits
            ids = logits[:, -1].argmax(-1, keepdim=True)
            tokens.append(ids)
            if ids == self.stop:
                break
        return torch.cat(tokens, dim=1)


def distilgpt2(static: bool):
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompts = ["The first thing that a compiler does is", "My favourite thing about the city in winter"]
    inputs = [(tokenizer(prompt, return_tensors="pt").input_ids,) for prompt in prompts]
    return Greedy(model, tokenizer.encode(".")[0], STEPS, static), inputs


def t5_small(static: bool):
    name = "google-t5/t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    texts = ["The old house at the end of the road is for sale.", "We will meet at the station in the morning, at six."]
    inputs = [(tokenizer(f"translate English to German: {text}", return_tensors="pt").input_ids,) for text in texts]
    return Greedy(model, tokenizer.eos_token_id, STEPS, static, [model.config.decoder_start_token_id]), inputs


def whisper_tiny(static: bool):
    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    tokenizer = processor.tokenizer
    start = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"])
    time = torch.arange(3 * 16000) / 16000
    sounds = [torch.sin(2 * torch.pi * 440 * time), torch.sin(2 * torch.pi * (200 + 300 * time) * time) * (time % 0.5)]
    inputs = [(processor(sound.numpy(), sampling_rate=16000, return_tensors="pt").input_features,) for sound in sounds]
    return Greedy(model, tokenizer.eos_token_id, STEPS, static, start), inputs


MODELS = {"distilgpt2": distilgpt2, "t5-small": t5_small, "whisper-tiny": whisper_tiny}
