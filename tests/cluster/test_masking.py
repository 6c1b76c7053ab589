"""Pages hide whatever may be a secret. Logs hide real secrets, and keep all other text."""

import logging
import time

import pytest

from squall.cluster.settings.conf import with_defaults
from squall.cluster.settings.keys import TopologySettings
from squall.cluster.settings.masking import Scrubber, redact
from squall.worker.journal import LogFile, TaskJournal

LOGINS = [
    ("postgresql://app@corp:{}@host/db", "hunter2"),
    ("postgresql://app:{}@host/db", "hun@ter:2"),
    ("postgresql://app:{}@host/db", "hunter2" * 300),
    ("jdbc:oracle:thin:scott/{}@host:1521:db", "hunter2"),
    ("jdbc:oracle:thin:scott/{}@//host:1521/db", '"hun@ter2"'),
    ("app:{}@tcp(host:3306)/db", "hun/t@er:2"),
    ("app:{}@unix(/run/mysql.sock)/db", "hunter2"),
    ("Driver={{ODBC 18}};Pwd={};Uid=app", "{hun;ter}}2}"),
    ("Server=host;Password={};User Id=app", "hunter2"),
    ("jdbc:mysql://host/db?password={}&user=app", "hunter2"),
]


@pytest.mark.parametrize(("form", "password"), LOGINS, ids=range(len(LOGINS)))
def test_a_connection_string_shows_all_but_its_password(form, password):
    text, shown = form.format(password), form.format("*****")
    assert redact({"db": text}) == {"db": shown}
    assert redact(f"Cannot use {text} now") == f"Cannot use {shown} now"
    assert Scrubber().scrub(f"Cannot use {text} now".encode()) == f"Cannot use {shown} now".encode()


@pytest.mark.parametrize(
    ("conf", "secret"),
    [
        *(({name: "hunter2"}, "hunter2") for name in ("db_pwd", "dbPass", "DBPASS", "db-pw")),
        *(({name: "hunter2"}, "hunter2") for name in ("PGPASSWORD", "apiKey", "TOKEN_PROD")),
        ({"db.password": 123456}, "123456"),
        ({"credentials": {"pin": "123456"}}, "123456"),
        ({"api.tokens": ["hunter2"]}, "hunter2"),
        ({"stripe.key": "sk_test_0123456789abcdef"}, "sk_test_0123456789abcdef"),
        ({"url": "https://maps/x?key=AIza0123456789abcdef&q=1"}, "AIza0123456789abcdef"),
        ({"url": "postgresql://app@corp:hunter2@host/db"}, "hunter2"),
        ({"url": "postgresql://app:my hun/ter2@host/db"}, "my hun/ter2"),
        ({"urls": "amqp://a:another@one,amqp://b:hunter2@two"}, "hunter2"),
        ({"url": "jdbc:oracle:thin:scott/hun:ter2@host"}, "hun:ter2"),
        ({"dsn": "app:hunter2@tcp(host)/db"}, "hunter2"),
        ({"dsn": "app:hunter2@db.example.com:3306/db"}, "hunter2"),
        ({"dsn": "app:hunter2@/db"}, "hunter2"),
        ({"dsn": "password=hunter2 host=db"}, "hunter2"),
        ({"odbc": "Uid=app;Pwd={hun;ter}}2}"}, "hun;ter}2"),
        ({"odbc": "Uid=app; Password=my hun&ter2;"}, "my hun&ter2"),
        ({"json": '{"secrets": {"a": {"b": 1}, "c": "hunter2"}}'}, "hunter2"),
        ({"json": '{"dbPass": "a\\"hunter2"}'}, 'a"hunter2'),
        ({"repr": "{'db_pwd': 'hunter2'}"}, "hunter2"),
        ({"argv": ["curl", "-H", "Authorization: Bearer hunter2"]}, "hunter2"),
    ],
)
def test_a_secret_of_the_conf_shows_nowhere(conf, secret):
    assert secret[-4:] not in str(redact(conf))
    assert Scrubber(conf).scrub(f"bad: {secret}!".encode()) == b"bad: *****!"


@pytest.mark.parametrize(
    "text", ["app:hunter2@host", "sqlplus scott/hunter2@host", "token: hunter2"]
)
def test_a_page_hides_what_only_may_be_a_secret(text):
    assert "hunter2" not in redact(text)
    assert Scrubber().scrub(text.encode()) == text.encode()


INNOCENT = {
    "llm.max_tokens": 100000,
    "limits": {"TOKENS_PER_MINUTE": "200000", "max_token": 300000, "tokens": {"in": 400000}},
    "token.refresh.ms": 600000,
    "token.url": "https://login/oauth",
    "secret.name": "orders",
    "ssl.client.auth": "required",
    "PARTITION_KEY": "customer",
    "shop": "http://shop:8080/users?email=a@example.com",
    "contact": "mailto:support@example.com",
    "db.password": 123456,
}


@pytest.mark.parametrize(
    "text",
    [
        '{"url":"http://shop:8080","email":"a@example.com"}',
        r'"{\"url\":\"http://shop:8080\",\"email\":\"a@example.com\"}"',
        "['http://shop:8080','a@example.com']",
        "http://shop:8080,a@example.com http://shop,12:30,a@example.com",
        "http://shop:8080?to=a@example.com http://shop:8080/users?email=a@example.com",
        "<a>http://shop:8080</a><b>a@example.com</b> docker://app:v1@sha256:0123",
        "100000 200000 300000 400000 600000 at 1712345678",
        "https://login/oauth: orders required for customer support",
        "connect(user=user, password=password) in PWD=/srv",
    ],
    ids=len,  # pytest puts the id in the environment, where a Scrubber looks for secrets
)
def test_a_log_keeps_innocent_text(text):
    assert Scrubber(INNOCENT).scrub(text.encode()) == text.encode()


@pytest.mark.parametrize(
    "text",
    [
        '{"url":"http://shop:8080","email":"a@example.com"}',
        "botocore.exceptions.NoCredentialsError: Unable to locate credentials",
        'File "/srv/node_modules/@scope/x.js", line 3: key=customer bypass=1 passes=3',
    ],
)
def test_a_page_keeps_what_cannot_be_a_secret(text):
    assert redact(text) == text


def test_no_default_setting_is_hidden():
    assert redact(with_defaults({})) == with_defaults({})


def test_a_task_knows_the_secrets_of_its_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    monkeypatch.setenv("DATABASE_URL", "postgresql://app:another@db/x")
    monkeypatch.setenv("OLDPWD", "/gone/folder")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path))
    journal = TaskJournal(LogFile(tmp_path / "log"), "bolt", TopologySettings())
    journal.log(logging.INFO, f"hunter2 another /gone/folder {tmp_path}")
    journal.error("Refused hunter2 with token=5")
    journal.file.close()
    logged = [line.split(" ", 3)[3] for line in (tmp_path / "log").read_text().splitlines()]
    assert logged == [f"***** ***** /gone/folder {tmp_path}", "Refused ***** with token=5"]
    assert [each.text for each in journal.errors] == ["Refused ***** with token=*****"]


@pytest.mark.parametrize(
    "piece",
    [
        *("a", "A", "1", " ", "@", "a:", "a@", "=a:", "a=", "://", "://a:", "://a:@", "a/", '"a'),
        *("pwd={", ";pwd=", 'token="', "token='\\", '"token": ', "key=", "jdbc:oracle:a:", "a."),
    ],
)
def test_the_cost_is_linear(piece):
    """At this length a quadratic search takes minutes."""
    text = f"x://a:{piece * (100_000 // len(piece))} @tcp pwd= jdbc:oracle:"
    began = time.process_time()
    Scrubber().scrub(text.encode())
    redact(text)
    assert time.process_time() - began < 2
