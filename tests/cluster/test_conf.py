"""What clients may see of a conf."""

import pytest

from squall.cli.config import Options, extract_options
from squall.cli.submit import checked
from squall.cluster.settings.keys import SettingError
from squall.cluster.settings.masking import Scrubber, redact, shown_command
from squall.projects.flux.reader import Definition
from squall.stream.topology import Component, Topology


@pytest.mark.parametrize(
    "conf",
    [
        {"DB_PASS": "hunter2", "PRIVATE_KEY": "hunter2", "AWS_ACCESS_KEY_ID": "hunter2"},
        {"STRIPE_KEY": "hunter2", "Authorization": "Bearer hunter2", "dsn": "https://hunter2@h/1"},
        {"urls": ["postgresql://me:hunter2/x@db/x", "jdbc:mysql://db/x?user=me&password=hunter2"]},
        {"kafka": {"login": 'Plain required password="hunter2 hunter2";', "odbc": "PWD=hunter2;"}},
    ],
)
def test_secrets_are_masked(conf):
    assert "hunter2" not in str(redact(conf))


@pytest.mark.parametrize(
    "conf",
    [
        {"ssl.key.pem": "-----BEGIN\nhunter2\n-----END", "ssl.keystore.key": "hunter2"},
        {"url": "s3://b/k?aws_secret_access_key=hunter2&x=1", "azure": "AccountKey=hunter2;"},
        {"options": '{"user": "me", "password": "hunter2"}', "words": ["--api-key", "hunter2"]},
        {"Authorization": "Bearer hunter2", "storm.zookeeper.auth.payload": "me:hunter2"},
        {"url": "postgresql://me:%68unter2@db/x"},
    ],
)
def test_what_a_conf_masks_is_masked_in_logs_too(conf):
    assert "unter2" not in str(redact(conf))
    for key, value in conf.items():
        assert Scrubber({key: value}).scrub(b"bad: hunter2!") == b"bad: *****!"


def test_a_log_keeps_what_is_no_secret_but_no_urls_password():
    scrubber = Scrubber({"tokenizer": "whitespace", "password": "a", "ssl.keystore.type": "PKCS12"})
    scrubber.learn({"url": "postgresql://postgres@db/x"})
    text = b"postgres: a whitespace token=5 PKCS12 from me@host to http://host:80/@me"
    assert scrubber.scrub(text) == text
    assert scrubber.scrub(b"redis://:hunter2@host") == b"redis://:*****@host"


def test_the_rest_is_shown():
    conf = {"url": "http://host:80/a?key=b", "passes": 3, "db.password": None, "fields": ["key"]}
    assert redact(conf) == conf


def test_a_commands_secret_options_are_masked():
    argv = "run", "--token", "hunter2", "--password=hunter2", "token"
    assert shown_command(argv) == "run --token '*****' '--password=*****' token"


@pytest.mark.parametrize("number", [".inf", "[-.inf]", "{a: .nan}", "1e999"])
def test_a_number_that_json_cannot_carry_is_refused_wherever_it_is_set(tmp_path, number):
    (tmp_path / "storm.yaml").write_text(f"mine: {number}")
    with pytest.raises(SettingError, match=r"storm\.yaml: mine holds a number that JSON cannot"):
        Options({}, str(tmp_path / "storm.yaml")).for_daemon()
    with pytest.raises(SettingError, match="-c: mine holds a number that JSON cannot"):
        extract_options(["-c", f"mine={number}"])
    component = Component("s", "spout", ("x",), json_conf='{"mine": NaN}')
    with pytest.raises(SettingError, match=r"flux\.yaml, spout \[s\]: mine holds a number"):
        checked(Definition("t", {}, Topology((component,)), []), "flux.yaml", {})
