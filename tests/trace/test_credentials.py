from pathlib import Path

import pytest
from made_up_keys import NAMED, SHAPES, UNNAMED, made_up, shows

import graphlab
from graphlab.trace.credentials import MASK, masked, masked_lines


@pytest.mark.parametrize("shape", SHAPES)
def test_a_key_of_a_usual_shape_is_masked(shape):
    key = made_up(shape)
    for template in NAMED if shape == "UUID" else NAMED + UNNAMED:
        text = template.format(key)
        safe = masked(text)
        assert not shows(key, safe), safe
        assert safe.count("\n") == text.count("\n") and masked(safe) == safe


@pytest.mark.parametrize(
    "template",
    [
        'PASSWORD = "{}"',
        "connect(user='me', db_password='{}', port=5432)",
        'config = {{"client_secret": "{}", "epochs": 3}}',
        'os.getenv("HF_TOKEN", "{}")',
        'URL = "postgres://me:{}@example.org/runs"',
        'fetch("https://example.org/data?token={}&page=2")',
        'os.system("tool --password {} --fast")',
        "%env WANDB_API_KEY={}",
        "# password: {}",
    ],
)
def test_only_the_value_of_a_secret_name_is_masked(template):
    assert masked(template.format("hunter2")) == template.format(MASK)


def test_a_key_in_place_of_a_user_is_masked():
    url = "https://{}@example.org/me/runs.git"
    assert masked(url.format(made_up("Weights & Biases"))) == url.format(MASK)


def test_a_private_key_keeps_its_lines():
    begin, end = (f"-----{word} PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))
    lines = [f'PEM = """{begin}', made_up("AWS secret"), "abc=", f'{end}"""', "y = x.tanh()"]
    assert masked_lines(lines) == [lines[0], MASK, MASK, *lines[3:]]


@pytest.mark.parametrize(
    "code",
    [
        'key = "layer1.0.conv1.weight"',
        'keys = ["conv1x1a", "res2net50"]',
        'tokenizer_name = "facebook/wav2vec2-base-960h"',
        'start_token = "start_of_sequence"',
        'layers = ["MobileNetV2DeepLabV3Plus", Ernie4_5_VLMoeMoeTopKRouter]',
        'dna = "ACGTACGTTTGACCGGTTAACCGGTTTCGCGCGATATCGGC"',
        'parser.add_argument("--api-key", default=None)',
        'run(["upload", "--token", mine])',
        "secret=hidden",
        "key, value = self.key(x), self.value(x)",
        'tokenizer.pad_token = "<|endoftext|>"',
        '{"eos_token": "eos_token_id"}',
        'tokenizer: "PreTrainedTokenizerBase"',
        "class ConvBnReLU2dAndLinearReLU(nn.Module):",
        'api_key = os.environ["WANDB_API_KEY"]',
        "login(token=args.token)",
        'headers = {"Authorization": f"Bearer {token}"}',
        "secret = torch.randn(8, 3)",
        'print("secret: ", hidden.item(), "cover: ", cover.item())',
        'def ask():\n    """Prompt for the password:"""\n    y.add_(1)\n    """More."""',
        'letters = "abcdefghijklmnopqrstuvwxyz0123456789"',
        f'load("gpt2", revision="{made_up("Weights & Biases")}")',
        f'torch.load("/data/snapshots/{made_up("Weights & Biases")}/model.pt")',
        "loss.backward()  # the token is secret  # graphlab: ignore[stale-gradient]",
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert masked(code) == code


def test_nothing_in_the_course_is_masked():
    package = Path(graphlab.__file__).parent
    texts = {path: path.read_text("utf-8") for path in package.glob("chapters/**/*.py")}
    assert texts and [name for name, text in texts.items() if masked(text) != text] == []
