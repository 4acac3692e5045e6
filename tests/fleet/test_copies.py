"""The files that `workspace.copy` brings, and their secrets, stay out of git."""

import pytest

from pomelo.vcs import credentials
from tests.fleet.helpers import files, run, states, ticket, turns, write
from tests.support import bash

pytestmark = pytest.mark.agent("fake")

ENV = "NODE_ENV=development\nAPI_KEY=tiger42\nDB_PASSWORD=postgres\nMAIL_TOKEN=fill-me-in-please\n"
JWT_HEADER = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9"  # the same in every token that is signed with HS256
REALISTIC = f"""\
# Get your API key: https://example.com/account/api-keys
MAIL_API_KEY=your-api-key-here
# Generate a secret: openssl rand -hex 32
SESSION_SECRET=9f2c4e6a8b0d1f3e5a7c9b1d
DATABASE_URL=postgres://postgres:postgres@localhost/app
REDIS_URL=redis://:redis@localhost:6379
SERVICE_JWT={JWT_HEADER}.eyJyb2xlIjoic2VydmljZSJ9.q3Zk8Lm2Xw9Rt5Yb7Nc1Vd4Hf6Jg0Ps
TOKEN_ISSUER=https://auth.example.com
TOKEN_AUDIENCE=authenticated
PASSWORD_HASHER=argon2id
"""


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
    assert list(states(status).values()) == ["failed"] * 3 + ["done"] * 3
    assert files(project, "pom/checked") == {"example", "checked.txt"}
    everything = project.git("log", "--all", "--patch") + "".join(map(project.client.fleet.diff, states(status)))
    assert "tiger42" not in everything + status.model_dump_json() and "no secret" not in everything
    assert status["edited"].reason.startswith(".env.production holds a secret of .env in line 2; the worktree stays")
    assert files(project, status["edited"].commit) == {"example", "kept.txt"}
    assert (project.folder("pom/edited") / ".env.production").exists()
    assert project.git("show", "pom/history:x") == "harmless" and "y" in files(project, "pom/message")


@pytest.mark.agent("claude")
def test_the_agent_is_told_of_a_leak_and_can_mend_it(project):
    project.model.on("^Your work cannot be committed", bash("echo 'key = env(\"API_KEY\")' > app.py"))
    status = run(project, ticket("a", write("app.py", 'import os\n\nkey = "tiger42"\n')), allowed_tools="Bash")
    assert status.ok and status["a"].attempts == 2 and project.git("show", "pom/a:app.py") == 'key = env("API_KEY")'
    assert turns(project, status["a"])[1].prompt.endswith("app.py holds a secret of .env in line 3")


def test_plain_settings_common_words_and_what_git_has_already_are_no_leak(project):
    example = bash("echo NEW_KEY=change-me-1 >> .env && sed 's/tiger42//; s/postgres//' .env > .env.example")
    status = run(project, ticket("a", example, write("db.md", "We use postgres.\n")), allowed_tools="Bash")
    assert status.ok and status["a"].attempts == 1 and status["a"].reason is None
    assert files(project, "pom/a") == {"example", ".env.example", "db.md"}


def test_ordinary_work_beside_a_realistic_env_is_done(pomelo_projects):
    project = pomelo_projects({"pom.yml": "workspace:\n  copy: [.env, node_modules]\n"})
    project.write({".env": REALISTIC, "node_modules/left-pad/index.d.ts": "export {};\n"})
    written = {
        "cache.py": "import redis\n",
        "setup.md": "Get a key at https://example.com/account/api-keys, and use postgres://postgres:PASSWORD@db/app.\n",
        "auth.py": 'ISSUER = "https://auth.example.com"  # only authenticated users\nHASHER = "argon2id"\n',
        "jwt.txt": f"{JWT_HEADER}.e30.signature\n",
        "env.example": "# Generate a secret: openssl rand -hex 32\nMAIL_API_KEY=your-api-key-here\n",
        "types.d.ts": "export {};\n",
    }
    status = run(project, *(ticket(name, write(name, text)) for name, text in written.items()), attempts=1)
    assert {found.id: found.reason for found in status.tickets} == dict.fromkeys(written) and status.ok


@pytest.mark.parametrize(
    ("name", "content", "written"),
    [
        (".env", "export STRIPE_SECRET='two words here'\r\nA=b\r\n", 'pay("two words here")'),
        (".env", "\ufeffPGPASSWORD = s3cret # prod\nA=b", "psql s3cret"),
        (".env", "DB_PASSWORD_STAGING=postgres\nA=b", 'DB_PASSWORD_STAGING: "postgres"'),
        (".env", "DATABASE_URL=postgres://app:tiger@db/app\nA=b", "mysql://app:tiger@other/x"),
        (".env", 'DB="Server=db;Password=Tr0ub4dor"\nA=b', "Tr0ub4dor"),
        (".env", "HOOK=https://example.com/T0/a8Fk2LmQ9zXw4RtY\nA=b", "/a8Fk2LmQ9zXw4RtY"),
        (".env", REALISTIC, "redis://:redis@cache"),
        (".env", REALISTIC, "postgres://postgres:postgres@db"),
        (".env", REALISTIC, "q3Zk8Lm2Xw9Rt5Yb7Nc1Vd4Hf6Jg0Ps"),
        (".env", "DATABASE_URL=postgres://app:tiger42@db/app\nA=b", "psql -W tiger42"),
        (".env", "HOOK_SECRET=https://example.com/in?s=tiger\nA=b", "https://example.com/in?s=tiger"),
        (".env", "HOOK_SECRET=https://example.com/in/3f2a-9c1b\nA=b", "https://example.com/in/3f2a-9c1b"),
        (".env", "# OLD_PASSWORD=swordfish\nA=b", "OLD_PASSWORD=swordfish"),
        (".env", "# admin password: tiger42 until May\nA=b", "tiger42"),
        ("local.json", '{\n"clientSecret": "correct-horse",\n"a": 1}', "secret: correct-horse"),
        ("local.yml", "db:\n  password: pa$$(w0rd\n", "pa$$(w0rd"),
        (".netrc", "machine example.com\nlogin me password tiger42\n", "tiger42"),
        ("password.txt", "correct horse battery\n", "# correct horse battery"),
        ("id", "-----BEGIN KEY-----\nMC4CAQAwBQYDK2VwBCIEIH7x/9Qk\n", r'"MC4CAQAwBQYDK2VwBCIEIH7x/9Qk\n"'),
    ],
)
def test_a_secret_is_recognised_in_other_surroundings(name, content, written):
    assert any(secret.line_in(written.encode()) for secret in credentials.find(name.encode(), content.encode()))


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
        "DATABASE_URL=postgres://user:password@localhost/app",
        "DB_PASSWORD=password",
        "PROVIDER=Oauth2AuthenticationProvider",
    ],
)
def test_a_plain_setting_is_no_secret(line):
    assert credentials.find(b".env", line.encode()) == set()
