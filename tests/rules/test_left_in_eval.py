"""A model that an evaluation leaves in eval mode, and models that are meant to be in it."""

from training_programs import each

START = """
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
opt = sgd(model)
def train(steps=12):
    for step in range(steps):
        opt.zero_grad(); F.mse_loss(model(x), y).backward(); opt.step()
"""
BROKEN = {
    "after each epoch": """
for epoch in range(3):
    train()
    model.eval()  # culprit
    with torch.no_grad(): model(x)
    # end
""",
    "with gradients on, in mid-epoch": """
for epoch in range(2):
    model.train(); train()
    model.train(False)  # culprit
    F.mse_loss(model(x), y).item()
    # end
    train()
""",
    "before any training": """
def evaluate():
    model.eval()  # culprit
    with torch.inference_mode(): model(x)
    # end
for epoch in range(3):
    evaluate(); train()
""",
    "a class with a train() of its own": """
class Net(nn.Sequential):
    def train(self, mode=True): return super().train(mode)
model = Net(*model)
for epoch in range(3):
    train()
    model.eval()  # culprit
    with torch.no_grad(): model(x)
    # end
""",
    "with a backbone that was always frozen": """
model[0].requires_grad_(False); opt = sgd(model[1:])
for epoch in range(3):
    train()
    model.eval()  # culprit
    with torch.no_grad(): model(x)
    # end
""",
    "updated by hand": """
for step in range(12):
    model.zero_grad(); F.mse_loss(model(x), y).backward()
    for w in model.parameters(): w.data -= 0.01 * w.grad
    model.eval()  # culprit
    with torch.no_grad(): model(x)
    # end
""",
    "a functional dropout": """
class Net(nn.Linear):
    def forward(self, x): return super().forward(F.dropout(x, training=self.training))
model = Net(4, 1); opt = sgd(model)
for epoch in range(3):
    train()
    model.eval()  # culprit
    with torch.no_grad(): model(x)
    # end
""",
}
HEALTHY = {
    "nothing in it minds": """
model = net; opt = sgd(model)
for epoch in range(3):
    train(); model.eval()
    with torch.no_grad(): model(x)
""",
    "frozen statistics": """
for epoch in range(3):
    model.train(); model[1].eval()
    with torch.no_grad(): model(x)
    train()
""",
    "only its head is switched back": """
for epoch in range(3):
    model.eval()
    with torch.no_grad(): model(x)
    model[3].train(); train()
""",
    "a second stage that freezes the backbone": """
train(); model.eval()
with torch.no_grad(): model(x)
model[:3].requires_grad_(False); opt = sgd(model[3]); train()
""",
    "a probe on a frozen backbone": """
model[:3].requires_grad_(False); opt = sgd(model[3])
for epoch in range(3):
    model.eval()
    with torch.no_grad(): model(x)
    train()
""",
    "fine-tuned in eval mode": """
def evaluate():
    model.eval()
    with torch.no_grad(): model(x)
model.eval()
for epoch in range(3):
    evaluate(); train()
""",
    "frozen late": """
train(); model.eval()
for step in range(12):
    out = model(x); (out - y).abs().mean().item()
    opt.zero_grad(); F.mse_loss(out, y).backward(); opt.step()
""",
    "explained afterwards": """
train(); model.eval()
with torch.no_grad(): model(x)
for step in range(12):
    model(x.clone().requires_grad_()).sum().backward()
""",
    "a judge of another network": """
train(); model.eval()
with torch.no_grad(): model(x)
maker = mlp(4, 4); other = sgd(maker)
for step in range(12):
    other.zero_grad(); model(maker(x)).mean().backward(); other.step()
""",
}


@each({name: START + source for name, source in BROKEN.items()})
def test_a_model_that_is_left_in_eval_mode(run, program):
    assert "Call .train() on it" in run(program).warning("left-in-eval").message
    run(program.replace("# end", "model.train()")).assert_no_warning()


@each({name: START + source for name, source in HEALTHY.items()})
def test_a_model_that_is_meant_to_be(run, program):
    run(program).assert_no_warning()
