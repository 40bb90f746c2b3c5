import logging
import os
import sys
from unittest import mock

import pytest

from runtime_core import ConfigurationError, Limits
from worker.logs import configure_logs
from worker.settings import Address, load_settings

URL = "redis://:hunter2%2Fsecret@127.0.0.1:9/2"
CLEAN = f"RETINUE_REDIS_URL={URL}\nRETINUE_NAMESPACE=café\nRETINUE_LIMITS__TRIES=3\n"


@pytest.fixture(autouse=True)
def own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "# Settings\n\n" + CLEAN.replace("\n", "  \t\n\n"),
        CLEAN.replace("RETINUE", "export RETINUE").replace("=", '="').replace("\n", '" # why\n'),
        CLEAN.replace("=", " = "),
    ],
)
def test_env_files_read_the_same_however_they_were_saved(tmp_path, saved):
    (tmp_path / ".env").write_bytes(saved.encode())
    settings = load_settings(None, None)
    assert (settings.url(), settings.namespace, settings.limits) == (URL, "café", Limits(tries=3))


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.replace("é", "e").encode("utf-16-le"), "save it as UTF-8"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (f'A=1\n\nRETINUE_REDIS_URL="{URL}\n'.encode(), "Line 3 of .env"),
        (f"set RETINUE_REDIS_URL={URL}\n".encode(), "Line 1 of .env"),
        (f"A=1\n\ufeffRETINUE_REDIS_URL={URL}\n".encode(), "Line 2 of .env"),
    ],
)
def test_an_env_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, saved, cause):
    (tmp_path / ".env").write_bytes(saved)
    with pytest.raises(ConfigurationError, match=cause) as refusal:
        load_settings(None, None)
    assert "hunter2" not in str(refusal.value)


def test_a_virtual_environment_named_env_is_left_alone(tmp_path):
    (tmp_path / ".env").mkdir()
    assert load_settings(URL, None).url() == URL


def test_flags_beat_the_environment_which_beats_the_file(tmp_path):
    (tmp_path / ".env").write_text(CLEAN + "SHOP_REGION=north\n", encoding="utf-8")
    os.environ |= {"RETINUE_NAMESPACE": "shell\r\n", "RETINUE_LIMITS__TRIES": "7", "RETINUE_LOG_LEVEL": "DEBUG"}
    settings = load_settings(None, None)
    assert (settings.namespace, settings.limits.tries, settings.log_level) == ("shell", 7, "debug")
    assert load_settings(None, "flag").namespace == "flag"
    assert os.environ["SHOP_REGION"] == "north"


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("LIMITS__TRIES", "hunter2", "RETINUE_LIMITS__TRIES: .*integer"),
        ("LIMITS__TRIES", "0", "tries must be above 0"),
        ("LIMITS__CALL_TIMEOUT", "nan", "call_timeout must be above 0"),
        ("LIMITS__TRYS", "3", "no limit TRYS: choose from .*TRIES"),
        ("LIMITS", "hunter2", "RETINUE_LIMITS"),
        ("LOG_FORMAT", "hunter2", "RETINUE_LOG_FORMAT: .*'json'"),
        ("MONITOR", "70000", "RETINUE_MONITOR: .*HOST:PORT"),
        ("MONITOR", URL, "RETINUE_MONITOR: .*HOST:PORT"),
        ("API_TOKEN", " \n", "RETINUE_API_TOKEN: It is blank"),
    ],
)
def test_a_bad_value_gets_one_line_that_names_its_setting_and_does_not_quote_it(name, value, named):
    os.environ[f"RETINUE_{name}"] = value
    with pytest.raises(ConfigurationError, match=named) as refusal:
        load_settings(URL, None)
    assert "\n" not in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_an_empty_redis_flag_does_not_mean_the_default_server():
    with pytest.raises(ConfigurationError, match="--redis: It is blank"):
        load_settings("", None)


@pytest.mark.parametrize(("text", "host"), [("90", "127.0.0.1"), ("0.0.0.0:90", "0.0.0.0"), ("[::]:90", "::")])
def test_a_port_alone_means_loopback(text, host):
    assert load_settings(URL, None, monitor=text).monitor == Address(host, 90)


def test_a_text_log_has_no_secret_no_escape_sequence_and_no_forged_record(capsys):
    os.environ["OPENAI_API_KEY"] = "sk-very-secret"
    with mock.patch.object(logging.root, "handlers", []):
        configure_logs(load_settings(URL, None))
        logging.getLogger("shop").error("%s hunter2/secret sk-very-secret \x1b[2J\nERROR forged", URL)
    logging.captureWarnings(False)
    logging.getLogger("retinue").setLevel(logging.NOTSET)
    assert capsys.readouterr().err.endswith("shop: redis://:***@127.0.0.1:9/2 *** *** \\x1b[2J\n  ERROR forged\n")


@pytest.mark.parametrize("url", [URL, "redis://:hunter2/secret@127.0.0.1:9", "redis://:hunter2@127.0.0.1:nine"])
async def test_a_redis_that_cannot_be_used_gets_one_line_without_its_password(fleet, url):
    (fleet.folder / "app.py").write_text("from orchestrations import App\napp = App('shop')")
    done = await fleet.command("coordinator", "app.py", env={"RETINUE_REDIS_URL": url})
    assert (done.code, done.err.count("\n")) == (1, 1)
    assert "Redis" in done.err and "hunter2" not in done.err


@pytest.mark.skipif(sys.platform == "darwin", reason="its environment is UTF-8 in every locale")
async def test_an_env_file_that_the_locale_cannot_hold_gets_one_line(fleet):
    (fleet.folder / ".env").write_text(CLEAN + "SHOP_NAME=café\n", encoding="utf-8")
    done = await fleet.command("worker", "app.py", env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (done.code, done.err.count("\n")) == (1, 1)
    assert "PYTHONUTF8=1" in done.err
