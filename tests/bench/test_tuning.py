import pytest

from marc_engine.bench.subject import Subject
from marc_engine.bench.tuning import tune
from marc_engine.errors import InputError
from tests import tiny_models
from tests.devices import ON_GPU, TRITON_DEVICE


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def launched(tiles, offered, too_large=()):
    from triton.runtime import OutOfResources

    def launch(tile):
        if tile in too_large:
            raise OutOfResources(2, 1, "shared memory")
        used.append(tile)

    used = []
    tiles.launch("matmul", 10, offered, launch)
    return used


@pytest.mark.triton
@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (b'{"matmul, 16 rows": [2, 2, 2, 2, 2]}', 2),
        (b'{"matmul, 16 rows": [9, 9, 9, 9, 9]}', 1),
        (b'{"mat', 1),
        (b"[1]", 1),
    ],
)
def test_a_saved_tile_is_used_if_it_is_still_offered_and_one_too_large_is_passed_over(saved, expected):
    import torch

    from marc_kernels.gpu.tiles import Tile, Tiles

    file, offered = Tiles(torch.device("cpu")).file, [Tile(*[size] * 5) for size in range(3)]
    file.parent.mkdir(parents=True)
    file.write_bytes(saved)
    assert launched(Tiles(torch.device("cpu")), offered, too_large=offered[:1]) == [offered[expected]]


@pytest.mark.gpu_or_interpreter
def test_the_next_engine_takes_the_tuned_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("marc_kernels.gpu.tiles.ROW_CLASSES", (16,))
    monkeypatch.setattr("marc_engine.bench.tuning.TOKEN_IDS", range(300))
    if not ON_GPU:  # Its timer needs a card. Here each tile is faster than the one before.
        clock = iter(range(1000, 0, -25))
        monkeypatch.setattr("marc_kernels.gpu.tiles.do_bench", lambda launch, **_: next(clock))
    model = tiny_models.save(tmp_path / "model", num_hidden_layers=1, max_position_embeddings=64)
    sizes = {"kv_tokens": 256, "max_sequences": 1, "max_step_tokens": 16}
    subject = Subject(str(model), TRITON_DEVICE, "float16", kernels="triton", **sizes)
    tuning = tune(subject)
    assert len(tuning.kernels) == 3  # attention's two tiles, and the gated matmul
    assert all(each.seconds <= each.default_seconds for each in tuning.kernels)
    assert ON_GPU or all(each.seconds < each.default_seconds for each in tuning.kernels)
    assert subject.load().kernels.tiles.chosen == {each.kind: each.tile for each in tuning.kernels}


def test_a_cpu_has_nothing_to_tune():
    with pytest.raises(InputError, match="only a GPU"):
        tune(Subject("any", "cpu", "float32"))
