import pytest

from harness import ROOT, HarnessError, config


@pytest.mark.parametrize("name", ["quick.yaml", "tiny.yaml"])
def test_the_shipped_overrides_keep_the_rest(name):
    loaded = config.load(config.read(ROOT / "config" / name))
    assert loaded["results"] != "results"
    assert loaded["models"] == config.load()["models"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"secconds": 1}, "'secconds' was unexpected"),
        ({"threads": 0}, "config key threads"),
        ({"device": "tpu"}, "config key device"),
        ({"skip": ["lstn"]}, "config key skip: 'lstn' is not one of lstm"),
        ({"models": {"lstm": {"batches": ["one"]}}}, "config key models.lstm.batches.0"),
        ({"models": {"mine": {}}}, "config key models.mine: 'label' is a required"),
        ({"models": {"mine": {"label": "Mine"}}}, "models.mine.source: there is no file models/mine.py"),
        ({"models": {"../up": {"label": "Up"}}}, "config key models: '../up' does not match"),
        ({"models": {"rae": {"options": {"corpus": "absent.txt"}}}}, "models.rae.options.corpus: there is no file"),
        ({"systems": {"jax": {"colour": "red"}}}, "config key systems.jax.colour"),
        ({"experiments": {"figure2": {"systems": ["tf"]}}}, "experiments.figure2.systems: 'tf' is not"),
        ({"experiments": {"all": {"title": "", "models": [], "systems": []}}}, "config key experiments: 'all'"),
    ],
)
def test_an_error_names_the_key(override, message):
    with pytest.raises(HarnessError, match=message):
        config.load(override)


@pytest.mark.parametrize("text", ["a: [", "- a list"])
def test_a_file_that_is_not_a_config(tmp_path, text):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(HarnessError, match=r"bad\.yaml"):
        config.read(tmp_path / "bad.yaml")
