"""The files that `workspace.copy` brings, and their secrets, stay out of git."""

import pytest

from pomelo.fleet import credentials
from tests.fleet.helpers import files, run, states, ticket, turns, write
from tests.support import bash

ENV = "NODE_ENV=development\nAPI_KEY=tiger42\nDB_PASSWORD=postgres\nMAIL_TOKEN=fill-me-in-please\n"


@pytest.fixture
def project(pomelo_projects):
    project = pomelo_projects({"pom.yml": "workspace:\n  copy: [.env, plain]\n", "example": "fill-me-in-please\n"})
    project.write({".env": ENV, "plain": "no secret that has a name\n"})
    return project


def test_no_commit_holds_a_copied_file_or_its_secret_and_a_ticket_that_needs_one_is_not_done(project):
    listed = [
        ticket("edited", bash("sed s/development/production/ .env > .env.production"), write("kept.txt")),
        ticket("tracked", bash("echo 'Log in with tiger42' >> README.md")),
        ticket("moved", bash("mv plain renamed && rm .env")),
        ticket("checked", check="grep KEY .env > check.log"),
        ticket("history", bash("grep KEY .env > x && git add x && git commit -qm X && echo harmless > x")),
        ticket("message", bash("touch y && git add y && git commit -qm 'The key is tiger42'")),
    ]
    status = run(project, *listed, allowed_tools="Bash", attempts=1)
    assert list(states(status).values()) == ["failed"] * 4 + ["done"] * 2
    everything = project.git("log", "--all", "--patch") + "".join(map(project.client.fleet.diff, states(status)))
    assert "tiger42" not in everything + status.model_dump_json() and "no secret" not in everything
    assert status["edited"].reason.startswith(".env.production holds a secret of .env; the worktree stays")
    assert files(project, status["edited"].commit) == {"example", "kept.txt"}
    assert (project.folder("pom/edited") / ".env.production").exists()
    assert project.git("show", "pom/history:x") == "harmless" and "y" in files(project, "pom/message")


def test_the_agent_is_told_of_a_leak_and_can_mend_it(project):
    project.model.on("^Your work cannot be committed", bash("echo 'key = env(\"API_KEY\")' > app.py"))
    status = run(project, ticket("a", write("app.py", 'key = "tiger42"\n')), allowed_tools="Bash")
    assert status.ok and status["a"].attempts == 2 and project.git("show", "pom/a:app.py") == 'key = env("API_KEY")'
    assert turns(project, status["a"])[1].prompt.endswith("app.py holds a secret of .env")


def test_plain_settings_common_words_and_what_git_has_already_are_no_leak(project):
    example = bash("echo NEW_KEY=change-me-1 >> .env && sed 's/tiger42//; s/postgres//' .env > .env.example")
    status = run(project, ticket("a", example, write("db.md", "We use postgres.\n")), allowed_tools="Bash")
    assert status.ok and status["a"].attempts == 1 and status["a"].reason is None
    assert files(project, "pom/a") == {"example", ".env.example", "db.md"}


@pytest.mark.parametrize(
    ("name", "content", "written"),
    [
        (".env", "export STRIPE_SECRET='two words here'\r\nA=b\r\n", 'pay("two words here")'),
        (".env", "\ufeffPGPASSWORD = s3cret # prod\nA=b", "psql s3cret"),
        (".env", "DB_PASSWORD_STAGING=postgres\nA=b", 'DB_PASSWORD_STAGING: "postgres"'),
        (".env", "DATABASE_URL=postgres://app:tiger@db/app\nA=b", "mysql://app:tiger@other/x"),
        (".env", 'DB="Server=db;Password=Tr0ub4dor"\nA=b', "Tr0ub4dor"),
        (".env", "HOOK=https://example.com/T0/a8Fk2LmQ9zXw4RtY\nA=b", "/a8Fk2LmQ9zXw4RtY"),
        ("local.json", '{\n"clientSecret": "correct-horse",\n"a": 1}', "secret: correct-horse"),
        ("local.yml", "db:\n  password: pa$$(w0rd\n", "pa$$(w0rd"),
        (".netrc", "machine example.com\nlogin me password tiger42\n", "tiger42"),
        ("password.txt", "correct horse battery\n", "# correct horse battery"),
        ("id", "-----BEGIN KEY-----\nMC4CAQAwBQYDK2VwBCIEIH7x/9Qk\n", r'"MC4CAQAwBQYDK2VwBCIEIH7x/9Qk\n"'),
    ],
)
def test_a_secret_is_recognised_in_other_surroundings(name, content, written):
    assert any(secret.is_in(written.encode()) for secret in credentials.find(name.encode(), content.encode()))


@pytest.mark.parametrize(
    "line",
    [
        "API_URL=https://api.example.com:8443/v2",
        "MODEL=claude-sonnet-4-5-20250929",
        "MAX_TOKENS=100000",
        "TOKEN_URL=https://example.com/oauth/token",
        "KEYCLOAK_REALM=my-company-realm",
        "USE_API_KEY=false",
        "GOOGLE_APPLICATION_CREDENTIALS=./keys/account.json",
        "API_KEY=${OTHER_API_KEY}",
        "API_KEY=\nLOG_LEVEL=information",
        'SECRET_KEY = os.environ.get("SECRET_KEY")',
        "PROVIDER=Oauth2AuthenticationProvider",
    ],
)
def test_a_plain_setting_is_no_secret(line):
    assert credentials.find(b".env", line.encode()) == set()
