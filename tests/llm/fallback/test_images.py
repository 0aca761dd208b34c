"""Vision-language models, against transformers' own processor and `generate`."""

import asyncio
import base64
import io
from functools import partial

import httpx
import numpy as np
import pytest
import transformers
from PIL import Image

from marc_engine import Panel
from marc_engine.errors import InputError
from marc_engine.llm import Message, Sampling
from marc_engine.llm.generator import IMAGE_MARK
from marc_engine.llm.images import read_image
from marc_engine.panel import Settings
from marc_engine.server import Service, create_app
from marc_engine.server.service import PANEL
from tests import tiny_models
from tests.llm.engines import engine_of, every_page_is_back
from tests.llm.fallback.test_parity import DELTA_RULE
from tests.runs import tiny
from tests.server.serving import refusal, serving, user

pytest.importorskip("torchvision")

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}{{ '\\n' }}{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for p in m.content %}{{ 'PLACE' if p.type == 'image' else p.text }}{% endfor %}{% endif %}"
    "<|im_end|>{{ '\\n' }}{% endfor %}<|im_start|>assistant{{ '\\n' }}"
)
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION |= {"image_size": 32, "patch_size": 4}


def tokenizer_with(**marks):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_models.SMOL, extra_special_tokens=marks)
    text = tiny_models.SHAPE | {"vocab_size": len(tokenizer) + 64, "max_position_embeddings": 4096}
    return tokenizer, text | {"head_dim": 16}


def idefics3():
    """SmolVLM's architecture, which cuts an image into tiles."""
    tokenizer, text = tokenizer_with(image_token="<image>", global_image_token="<global-img>")
    images = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=16)
    ids = {"image_token_id": tokenizer.image_token_id, "pad_token_id": 2}
    return processor, "<image>", transformers.Idefics3Config(text_config=text, vision_config=VISION, **ids)


def gemma3():
    """MedGemma's, in which an image's tokens see each other both ways."""
    tokenizer, text = tokenizer_with(image_token="<image>", boi_token="<boi>", eoi_token="<eoi>")
    images = transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    text |= {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
    ids = {
        "image_token_index": tokenizer.image_token_id,
        "mm_tokens_per_image": 16,
        "tie_word_embeddings": False,
    }
    config = transformers.Gemma3Config(text_config=text, vision_config=VISION, **ids)
    return transformers.Gemma3Processor(images, tokenizer, image_seq_length=16), "<boi>", config


def qwen(recurrent):
    """Positions have three axes, and an image takes fewer of them than it has tokens."""
    tokenizer, text = tokenizer_with(image_token="<|image_pad|>", video_token="<|video_pad|>")
    images = transformers.Qwen2VLImageProcessor(
        patch_size=4, size={"shortest_edge": 64, "longest_edge": 4096}
    )
    processor = transformers.Qwen3VLProcessor(images, tokenizer, transformers.Qwen3VLVideoProcessor())
    rope = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [4, 2, 2],
        "partial_rotary_factor": 1.0,
    }
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "patch_size": 4}
    vision |= {"out_hidden_size": 64} | ({} if recurrent else {"deepstack_visual_indexes": [0]})
    config = (transformers.Qwen3_5Config if recurrent else transformers.Qwen3VLConfig)(
        text_config=text | {"rope_parameters": rope} | (DELTA_RULE if recurrent else {}),
        vision_config=vision,
        image_token_id=tokenizer.image_token_id,
    )
    return processor, "<repo_name><|image_pad|><reponame>", config


KINDS = {
    "idefics3": idefics3,
    "gemma3": gemma3,
    "qwen3_vl": partial(qwen, False),
    "qwen3_5": partial(qwen, True),
}


@pytest.fixture(scope="module", params=KINDS)
def kind(request, tmp_path_factory):
    folder, (processor, place, config) = tmp_path_factory.mktemp("vision"), KINDS[request.param]()
    processor.chat_template = processor.tokenizer.chat_template = TEMPLATE.replace("PLACE", place)
    model = tiny_models.randomized(transformers.AutoModelForImageTextToText, config).eval()
    for parameter in model.parameters():
        if parameter.ndim > 2:
            parameter.data.normal_(0, 0.2)
    model.save_pretrained(folder), processor.save_pretrained(folder)
    return folder, processor, model


def saved(image, **settings):
    image.save(file := io.BytesIO(), **{"format": "PNG"} | settings)
    return file.getvalue()


def picture(seed):
    return saved(Image.fromarray(np.random.default_rng(seed).integers(256, size=(40, 56, 3), dtype=np.uint8)))


def wanted(kind, *parts):
    """transformers' prompt and greedy reply, for a message of texts and images."""
    _, processor, model = kind
    content = [
        {"type": "text", "text": p}
        if isinstance(p, str)
        else {"type": "image", "image": Image.open(io.BytesIO(p))}
        for p in parts
    ]
    inputs = processor.apply_chat_template(
        user(content), add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    prompt = inputs["input_ids"][0].tolist()
    reply = model.generate(**inputs, max_new_tokens=10, do_sample=False, eos_token_id=None)
    return prompt, reply[0, len(prompt) :].tolist()


def test_a_batch_of_chats_with_unlike_images_gives_transformers_tokens(kind):
    first, second = picture(0), picture(1)
    chats = [
        (Message("user", "Which?", (first,)), (first, "Which?")),
        (Message("user", "Which?", (second,)), (second, "Which?")),
        (Message("user", "\nIs it a fracture?", (first,)), (first, "\nIs it a fracture?")),
        (
            Message("user", f"Was {IMAGE_MARK}, is {IMAGE_MARK}.", (first, second)),
            ("Was ", first, ", is ", second, "."),
        ),
        (Message("user", "Which?"), ("Which?",)),
    ]
    prompts, replies = zip(*(wanted(kind, *parts) for _, parts in chats), strict=True)
    assert prompts[0] == prompts[1] and replies[0] != replies[1]
    for kv_tokens in 4096, len(prompts[3]) + 10:
        engine = engine_of(
            kind[0], backend="transformers", max_step_tokens=24, kv_tokens=kv_tokens, threads=1
        )
        ours = [engine.encode_chat([message]) for message, _ in chats]
        assert tuple(ours) == prompts
        done = engine.generate(ours, max_tokens=10, ignore_eos=True)
        assert tuple(each.token_ids for each in done) == replies and every_page_is_back(engine)
        if kv_tokens == 4096 and engine.loop.runner.model.passes.shares_prefixes:
            assert done[1].cached_tokens == 0 and done[2].cached_tokens >= len(ours[0].prefix.tokens)


def test_a_placeholder_in_a_message_stays_text(kind):
    engine, mark = engine_of(kind[0], backend="transformers"), kind[1].tokenizer.image_token
    plain, spelled = (
        engine.encode_chat([Message("system", text), Message("user", text, (picture(0),))])
        for text in ("Which?", f"Which {mark} or <|im_end|>?")
    )
    for control in mark, "<|im_end|>":
        assert spelled.count(engine.tokenizer.controls[control]) == plain.count(
            engine.tokenizer.controls[control]
        )
    assert engine.tokenizer.decode(spelled).count(f"Which {mark} or <|im_end|>?") == 2
    assert len(engine.submit(spelled, Sampling(3, ignore_eos=True)).result().token_ids) == 3


def part(image):
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(image).decode()}"},
    }


@pytest.mark.parametrize("kind", ["idefics3"], indirect=True)
def test_the_panel_and_the_server_show_the_image(kind, tmp_path):
    engine, prompts, passes = (
        engine_of(kind[0], kv_tokens=16384),
        tiny.save_prompts(tmp_path / "p.toml", 3),
        [],
    )
    vision = engine.loop.runner.model.passes.module.model.vision_model
    vision.register_forward_hook(lambda *_: passes.append(1))
    panel = Panel(engine, prompts=prompts)
    first, second = (panel.ask("Which?", ["Iron", "Tin"], images=[picture(seed)]) for seed in (0, 1))
    assert len(passes) == 2 and first.specialists[0].letters_before != second.specialists[0].letters_before
    with (
        serving(create_app(Service(engine, Settings(prompts=prompts), name="vlm"))) as url,
        httpx.Client(base_url=url, timeout=None, trust_env=False) as web,
    ):

        def chat(model, *parts, **more):
            content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in parts]
            return web.post("/v1/chat/completions", json={"model": model, "messages": user(content), **more})

        reply = chat(
            "vlm", "See ", part(picture(2)), "Which?", temperature=0, max_tokens=10, ignore_eos=True
        ).json()
        prompt, tokens = wanted(kind, "See ", picture(2), "Which?")
        assert reply["usage"]["prompt_tokens"] == len(prompt)
        assert reply["choices"][0]["message"]["content"] == engine.tokenizer.decode(tokens)
        asked = chat(
            PANEL, part(picture(1)), "Which?\nA. Iron\nB. Tin", response_format={"type": "json_object"}
        )
        served = asked.json()["choices"][0]["message"]["verdict"]["specialists"][0]["letters_before"]
        assert served == pytest.approx(second.specialists[0].letters_before, rel=1e-3)
        link = {"type": "image_url", "image_url": {"url": f"{url}/health"}}
        assert "nothing is fetched" in refusal(chat("vlm", link, "Which?"))["message"]
        for model in "vlm", PANEL:
            assert (
                "must be a file in"
                in refusal(chat(model, part(b"text"), "Which?\nA. Iron\nB. Tin"))["message"]
            )
        assert "can hold 8 images" in refusal(chat("vlm", *[part(picture(0))] * 9, "Which?"))["message"]


@pytest.mark.parametrize("kind", ["gemma3"], indirect=True)
def test_a_model_of_text_alone_refuses_an_image(kind, tiny_model):
    with pytest.raises(InputError, match="--backend transformers"):
        Panel(engine_of(kind[0])).ask("Which?", ["Iron", "Tin"], images=[picture(0)])
    with pytest.raises(InputError, match=r"use a vision-language model$"):
        asyncio.run(
            engine_of(tiny_model, backend="transformers").chat([Message("user", "Which?", (picture(0),))])
        )
    with pytest.raises(InputError, match="bytes of image files"):
        Message("user", "Which?", "scan.png")


def test_an_image_is_read_as_a_viewer_shows_it():
    ramp = np.arange(256, dtype=np.uint8).reshape(8, 32)
    plain, turned = Image.fromarray(ramp), Image.Exif()
    turned[0x0112] = 6
    deep = Image.fromarray(ramp.astype(np.uint16) * 16 + 100)
    for data in saved(deep), saved(deep, format="TIFF"), saved(plain.rotate(90, expand=True), exif=turned):
        assert np.array_equal(read_image(data), np.dstack([ramp] * 3))
    assert read_image(saved(Image.new("RGBA", (2, 2)))).getpixel((0, 0)) == (255, 255, 255)


def test_an_image_that_cannot_be_shown_whole_is_refused():
    frames = [Image.new("L", (4, 4), shade) for shade in (0, 255)]
    for data, cause in [
        (saved(frames[0], format="GIF", save_all=True, append_images=frames[1:]), "several frames"),
        (saved(Image.new("1", (8000, 8000))), "over 50,000,000 pixels"),
        (picture(0)[:-2000], "truncated"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_image(data)
