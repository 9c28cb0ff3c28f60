import random

import pytest

from overtrace.worktree.secrets.passwords import find_password

HEX = random.Random(0).randbytes(20).hex()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("settings.py", 'password = "hunter2"'),
        ("settings.py", "DB_PASSWORD = 'correct-horse-battery'"),
        ("settings.py", 'password: str = "SuperSecret1!"'),
        ("settings.py", f'app.config["SECRET_KEY"] = "{HEX}"'),
        ("db.js", "connect({user: 'app', dbPassword: 'Tr0ub4dor&3'})"),
        ("db.json", '{"password": "p@ssphrase"}'),
        ("compose.yml", "db:\r\n  POSTGRES_PASSWORD: s3krit99\r\n"),
        ("run.sh", "export MYSQL_PWD=s3krit99 # for now"),
        ("notes.txt", f"api_key={HEX}"),
        ("tests/test_api.py", f'token = "{HEX}"'),
    ],
)
def test_a_spelled_out_secret_is_found(path, text):
    assert find_password(text.encode(), path.encode())


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("auth.py", 'password = os.environ["PASSWORD"]'),
        ("auth.py", "password = password1"),
        ("auth.py", 'if password == "hunter2":'),
        ("auth.py", 'RESET_PASSWORD = "reset-password"'),
        ("auth.py", 'password = "your-password-1"'),
        ("auth.py", f'cache_key = "{HEX}"'),
        ("lexer.py", 'token = "identifier2"'),
        ("tests/test_auth.py", 'login(password="hunter2")'),
        ("login.spec.ts", "password: 'hunter2'"),
        ("nl.json", '{"password": "wachtwoord"}'),
        ("package.json", '{"minipass": "7.1.2-rc1"}'),
        ("compose.yml", 'PASSWORD: "${PASSWORD_2}"'),
        ("notes.txt", "password = [redacted]"),
    ],
)
def test_ordinary_code_is_not(path, text):
    assert find_password(text.encode(), path.encode()) is None
