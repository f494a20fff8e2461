"""What notebooks commonly hold is neither refused nor changed by `%graphlab fix`."""

import pytest

PRELUDE = "import numpy, torch\nfrom torch import nn\nnet = nn.Linear(2, 1)\n"
FAULT = "h = net(torch.ones(2)).exp()\nh += 1\nh.backward()\n"
LOADER = "from torch.utils.data import DataLoader\n"
CASES = {
    "persistent workers": (
        f"{LOADER}loader = DataLoader(torch.ones(4, 2), num_workers=1, persistent_workers=True)\n"
        "list(loader)",
        "for batch in loader: net(batch)",
        "id(loader._iterator), loader._iterator._num_yielded, len(list(loader))",
    ),
    "persistent workers of the cell's own": (
        LOADER,
        "loader = DataLoader(torch.ones(4, 2), num_workers=1, persistent_workers=True)\n"
        "for batch in loader: net(batch)",
        "'loader' in globals()",
    ),
    "figure": (
        "import matplotlib.pyplot as plt\nplt.switch_backend('agg')\n"
        "figure, axes = plt.subplots()\nfigure.canvas.draw()",
        "axes.plot([1]); plt.title('new'); figure.canvas.draw(); plt.rcParams['font.size'] += 1\n"
        "plt.close('all')",
        "len(axes.lines), axes.get_title(), plt.get_fignums(), plt.rcParams['font.size']",
    ),
    "progress bar": (
        "from tqdm import tqdm\nbar = tqdm(total=9)",
        "bar.update(); bar.set_postfix(loss=1); bar.close()",
        "bar.n, bar.disable",
    ),
    "widget": (
        "import ipywidgets\nseen = []\nslider = ipywidgets.IntSlider()\n"
        "slider.observe(seen.append)",
        "slider.value += 1",
        "slider.value, seen",
    ),
    "compiled model": (
        "fast = torch.compile(nn.Linear(2, 1), backend='eager')\nfast(torch.ones(2))",
        "fast(torch.ones(2)).backward()",
        "fast.weight.grad",
    ),
    "image": (
        "from PIL import Image\nimage = Image.new('L', (1, 1))",
        "image.putpixel((0, 0), image.getpixel((0, 0)) + 1)",
        "image.tobytes()",
    ),
    "logger": (
        "import io, logging\nlog, text = logging.getLogger('notebook'), io.StringIO()\n"
        "log.addHandler(logging.StreamHandler(text))",
        "log.error('step'); log.setLevel(log.level + 1)",
        "text.getvalue(), log.level, log.handlers[-1].filters",
    ),
    "timed line": ("seen = []", "%time seen.append(1)", "seen"),
    "Trainer": (
        "import transformers as hf\n"
        "config = hf.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=9, n_positions=4)\n"
        "rows = [dict(input_ids=torch.arange(4), labels=torch.arange(4))] * 2\n"
        "options = hf.TrainingArguments('out', max_steps=1, use_cpu=True, report_to=[])\n"
        "trainer = hf.Trainer(hf.GPT2LMHeadModel(config), options, train_dataset=rows)\n"
        "trainer.train()",
        "trainer.train()",
        "trainer.model.lm_head.weight.tolist(), trainer.state, trainer.optimizer.state_dict()",
    ),
    "tokenizer": (
        "import tokenizers, transformers as hf\n"
        "inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({'a': 0}, 'a'))\n"
        "tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token='a')",
        "tokenizer(['a'], padding=True); tokenizer.add_tokens(['b'])",
        "len(tokenizer), tokenizer.backend_tokenizer.padding",
    ),
    "Lightning": (
        f"{LOADER}import lightning\n"
        "class Model(lightning.LightningModule):\n"
        "    def training_step(self, batch): self.log('n', 1.0); return self.net(batch).sum()\n"
        "    def configure_optimizers(self): return torch.optim.Adam(self.parameters())\n"
        "model, loader = Model(), DataLoader(torch.ones(4, 2))\nmodel.net = nn.Linear(2, 1)\n"
        "trainer = lightning.Trainer(max_steps=2, accelerator='cpu')\ntrainer.fit(model, loader)",
        "trainer.fit_loop.epoch_loop.max_steps += 2; trainer.fit(model, loader)",
        "model.net.weight.tolist(), trainer.global_step, trainer.max_steps",
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_it_is_replayed_and_left_as_it_was(empty_notebook, tmp_path, monkeypatch, case):
    setup, use, look = CASES[case]
    monkeypatch.chdir(tmp_path)
    notebook = empty_notebook
    assert notebook.run(PRELUDE + setup)[0] is None
    assert isinstance(notebook.run(FAULT + use)[0], RuntimeError)
    before = repr(eval(look, notebook.names))
    error, shown = notebook.run("%graphlab fix")
    assert error is None and "h = h + 1" in shown, shown
    assert repr(eval(look, notebook.names)) == before
    assert notebook.run(notebook.new_cell(1))[0] is None


@pytest.mark.parametrize("magic", ["%graphlab fix old{}", "%%graphlab --diff old{}\npass"])
def test_an_unconfined_replay_writes_files_but_its_objects_are_put_back(
    empty_notebook, tmp_path, magic
):
    notebook, log = empty_notebook, tmp_path / "log"
    cell = f"seen.append(1)\nwith open({str(log)!r}, 'a') as log: log.write('.')\n{FAULT}"
    notebook.run(f"{PRELUDE}seen = []", f"%%graphlab old\n{cell}")
    assert notebook.run(magic.format(""))[0] is None and log.read_text() == "."
    assert notebook.run(magic.format(" --unconfined"))[0] is None and ".." in log.read_text()
    assert notebook.names["seen"] == [1]


def test_a_replay_that_confinement_ends_names_the_line(empty_notebook):
    cell = f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', ''])\n{FAULT}"
    reason = empty_notebook.refusal(PRELUDE, cell, "%graphlab fix")
    assert "ended at In[3]:2" in reason and "--unconfined" in reason
