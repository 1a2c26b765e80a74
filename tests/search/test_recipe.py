import pytest

from regfit.errors import InputError
from regfit.search.recipe import Recipe


@pytest.mark.parametrize(
    "text",
    [
        "v1: unchanged",
        "v1: exact(callees); no-smem-spilling; sink(target=9); remat(target=9, loads, floats, constants)",
        "v1: schedule(target=9); demote(target=9, threads=64, room=4096, padded); fence(spacing=80)",
        "v1: bounds(registers=64, threads=128, blocks=8); smem-spilling; register-usage(level=0)",
    ],
)
def test_a_recipe_prints_as_it_was_read(text):
    assert str(Recipe.parse(text)) == text


def test_a_usage_level_is_a_flag():
    assert Recipe.parse("v1: register-usage( level = 0 )").ptxas_flags == ("--register-usage-level=0",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("v2: unchanged", "begin with 'v1:'"),
        ("v1: shedule(target=9)", "no step 'shedule"),
        ("v1: schedule(aim=9)", "no setting 'aim=9'; it takes target=N"),
        ("v1: schedule(target)", "no setting"),
        ("v1: schedule", "lacks a setting"),
    ],
)
def test_a_mistyped_recipe_names_the_mistake(text, cause):
    with pytest.raises(InputError, match=cause):
        Recipe.parse(text)
