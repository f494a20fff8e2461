"""Random strings in the shapes of real credentials. None is written out, for scanners."""

import random
import string

LETTERS = string.ascii_letters + string.digits
URL_SAFE, BASE64 = LETTERS + "_-", LETTERS + "+/"
HEX, DIGITS = string.hexdigits[:16], string.digits
# Fixed text, or the characters and the length of a random part.
SHAPES = {
    "Hugging Face": ("hf_", (string.ascii_letters, 34)),
    "Weights & Biases": ((HEX, 40),),
    "Kaggle": ((HEX, 32),),
    "OpenAI": ("sk-", (LETTERS, 48)),
    "OpenAI project": ("sk-", "proj-", (URL_SAFE, 120)),
    "Anthropic": ("sk-", "ant-api03-", (URL_SAFE, 95)),
    "GitHub": ("ghp_", (LETTERS, 36)),
    "GitHub fine-grained": ("github_", "pat_", (LETTERS, 22), "_", (LETTERS, 59)),
    "GitLab": ("glpat-", (URL_SAFE, 20)),
    "Google": ("AIza", (URL_SAFE, 35)),
    "AWS id": ("AKIA", (string.ascii_uppercase + "234567", 16)),
    "AWS secret": ((BASE64, 40),),
    "Azure storage": ((BASE64, 86), "=="),
    "Slack": ("xoxb-", (DIGITS, 12), "-", (DIGITS, 13), "-", (LETTERS, 24)),
    "Telegram": ((DIGITS, 10), ":AA", (URL_SAFE, 33)),
    "Databricks": ("dapi", (HEX, 32)),
    "Comet": ((LETTERS, 25),),
    "Mistral": ((LETTERS, 32),),
    "JWT": ("eyJ", (URL_SAFE, 33), ".eyJ", (URL_SAFE, 60), ".", (URL_SAFE, 43)),
    "UUID": ((HEX, 8), "-", (HEX, 4), "-", (HEX, 4), "-", (HEX, 4), "-", (HEX, 12)),
}
NAMED = (
    'API_KEY = "{}"',
    "wandb.login(key='{}')",
    'login("{}")',
    'os.environ["SERVICE_TOKEN"] = "{}"',
    'os.environ.setdefault("SERVICE_API_KEY", "{}")',
    'model = load("gpt2", token="{}")',
    'api_key: str = "{}"',
    'client = Client(\n    api_key=(\n        "{}"\n    )\n)',
    'parser.add_argument("--api-key", type=str, default="{}")',
    'headers = {{"Authorization": "Bearer {}"}}',
    'url = "https://example.org/data?token={}&page=2"',
    "%env SERVICE_API_KEY={}",
    "!tool login --token {}",
    "# my key: {}",
    "Command '['tool', '--token', '{}']' returned non-zero exit status 1.",
)
UNNAMED = ('connect("{}")', "# {}", "ValueError: {} was refused")


def made_up(shape, seed=0):
    draw = random.Random(f"{shape} {seed}").choices
    parts = SHAPES[shape]
    return "".join(p if isinstance(p, str) else "".join(draw(p[0], k=p[1])) for p in parts)


def shows(key, text):
    """Whether any twelve characters of it in a row are left."""
    return any(key[start : start + 12] in text for start in range(len(key) - 11))
