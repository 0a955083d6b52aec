import argparse

import pytest

from stream_occ.cli import options
from stream_occ.errors import UserError
from stream_occ.settings import Settings, load_settings


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        path = tmp_path / "settings.toml"
        path.write_bytes(text.encode(encoding))
        return load_settings(path)

    return load_text


def test_precedence_is_flags_then_environment_then_file(tmp_path, monkeypatch):
    path = tmp_path / "settings.toml"
    path.write_text('[input]\nkey = "file"\ntime = "file"\nignore = ["file"]\n[model]\nfreeze=true')
    monkeypatch.setenv("STREAM_OCC_INPUT__KEY_FROM_MESSAGE", "true")
    monkeypatch.setenv("STREAM_OCC_INPUT__KEY", "environment")
    monkeypatch.setenv("STREAM_OCC_INPUT__TIME", "environment")
    parser = argparse.ArgumentParser()
    options.add_config_option(parser)
    options.add_input_options(parser)
    options.add_model_options(parser)

    settings = options.build_settings(parser.parse_args(["--config", str(path), "--key", "flag"]))

    assert settings.input.key == "flag"
    assert settings.input.time == "environment"
    assert settings.input.ignore == ("file",)
    assert settings.model.freeze


def test_settings_constructor_ignores_environment(monkeypatch):
    monkeypatch.setenv("STREAM_OCC_INPUT__KEY", "sensor")
    assert Settings().input.key is None


def test_load_settings_parses_environment_values(monkeypatch):
    monkeypatch.setenv("STREAM_OCC_INPUT__IGNORE", "id, Note")
    monkeypatch.setenv("STREAM_OCC_INPUT__FEATURES", '["a,b"]')
    monkeypatch.setenv("STREAM_OCC_INPUT__KEY", "123")
    monkeypatch.setenv("STREAM_OCC_ALERTS__DIRECTION", '{"Errors": "up"}')
    monkeypatch.setenv("STREAM_OCC_MODEL__HALF_LIFE", "off")
    settings = load_settings()
    assert settings.input.ignore == ("id", "Note")
    assert settings.input.features == ("a,b",)
    assert settings.input.key == "123"
    assert settings.alerts.direction == {"Errors": "up"}
    assert settings.model.half_life is None


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("[model]\nalert_rat = 0.1", r"alert_rate under \[model\]"),
        ("[alerts]\nalert_rate = 0.1", r"alert_rate under \[model\]"),
        ("[modle]\nbudget = 64", r"budget under \[model\]"),
        ('bootstrap-servers = "a:1"', r"bootstrap_servers under \[kafka\]"),
        ('input = "readings"', r"write \[input\]"),
        ("[input]\nkey = sensor", "not valid TOML.*line 2"),
        ("[input]\nkey = “sensor”", "straight quotes"),
        ("[keys]\nmax_models = 0", "keys.max_models.*greater than or equal to 1"),
        ('[alerts.direction]\nerrors = "rising"', "alerts.direction.errors.*'up'"),
        ('[input]\nkey = "a"\nkey_from_message = true', "not both"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2_000_000, "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_load_settings_explains_invalid_file(load, text, hint):
    with pytest.raises(UserError, match=hint):
        load(text)


@pytest.mark.parametrize(
    "variable", ["STREAM_OCC_KAFKA__GROUP", "STREAM_OCC_KAFKA_GROUP_ID", "STREAM_OCC_GROUP_ID"]
)
def test_load_settings_suggests_variable_name(monkeypatch, variable):
    monkeypatch.setenv(variable, "x")
    with pytest.raises(UserError, match="did you mean STREAM_OCC_KAFKA__GROUP_ID"):
        load_settings()


def test_load_settings_ignores_kubernetes_service_variables(monkeypatch):
    monkeypatch.setenv("STREAM_OCC_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("STREAM_OCC_METRICS_PORT", "tcp://127.0.0.1:9464")
    monkeypatch.setenv("STREAM_OCC_PORT_9464_TCP_PROTO", "tcp")
    assert load_settings() == Settings()


def test_load_settings_handles_windows_encodings(load):
    text = '[input]\r\nkey = "größe"\r\n[alerts.direction]\r\ncpu.user = "up"\r\n'
    settings = load(text, "utf-8-sig")
    assert settings.input.key == "größe"
    assert settings.alerts.direction == {"cpu.user": "up"}
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(UserError, match="save it as UTF-8"):
            load(text, encoding)


@pytest.mark.parametrize(
    "line",
    [
        'sasl_password = "hunter2"',
        'sasl_pasword = "hunter2"',
        'sasl_password = ["hunter2"]',
        "sasl_password = hunter2",
        'security_protocol = "hunter2"',
    ],
)
def test_load_settings_errors_omit_values(load, line):
    with pytest.raises(UserError) as caught:
        load(f"[kafka]\n{line}")
    assert "hunter2" not in str(caught.value)
