"""Training code as engineers have it. Each program is healthy until `FAULT` plants its mistake."""

import json
import os
import socket

import pytest
from programs import marked_lines, python, reported_lines

STALE, SILENT = "modified-in-place", "silent-overwrite"


def both_ways(run, program, kind, name):
    run(program.replace("FAULT", "False")).assert_no_warning()
    finding = run(program.replace("FAULT", "True")).finding(kind)
    assert finding.tensor.name == name
    return finding


@pytest.mark.cpu_only
def test_transformers_trainer(run, tmp_path):
    pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    program = f"""
        from transformers import BertConfig, BertForSequenceClassification
        from transformers import Trainer, TrainingArguments
        sizes = dict(vocab_size=20, hidden_size=8, intermediate_size=8, num_attention_heads=2)
        model = BertForSequenceClassification(BertConfig(num_hidden_layers=2, **sizes))
        class Clipping(Trainer):
            def compute_loss(self, model, inputs, **_):
                loss = model(**inputs).loss  # saved
                if FAULT:
                    with torch.no_grad():
                        model.classifier.weight.clamp_(-0.01, 0.01)  # culprit
                return loss
        data = [dict(input_ids=torch.randint(20, (5,)), labels=i % 2) for i in range(16)]
        options = dict(per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=3)
        arguments = TrainingArguments({str(tmp_path)!r}, report_to=[], use_cpu=True, **options)
        Clipping(model, arguments, train_dataset=data).train()  # failed
    """
    finding = both_ways(run, program, STALE, "model.classifier.weight")
    assert finding.saved.library.label == "modeling_bert.py"


@pytest.mark.filterwarnings("ignore:`isinstance.treespec, LeafSpec.` is deprecated:FutureWarning")
@pytest.mark.filterwarnings("ignore:The 'train_dataloader' does not have many workers")
@pytest.mark.filterwarnings("ignore:GPU available but not used")
@pytest.mark.cpu_only
def test_lightning_gan(run):
    pytest.importorskip("lightning")
    program = """
        import lightning
        class GAN(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.automatic_optimization = False
                self.generator = nn.Linear(2, 3)
                self.critic = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
            def configure_optimizers(self):
                return [torch.optim.Adam(net.parameters()) for net in (self.generator, self.critic)]
            def training_step(self, noise):
                opt_g, opt_d = self.optimizers()
                fake = self.generator(noise)
                score = self.critic(fake if FAULT else fake.detach()).mean()  # saved
                opt_d.zero_grad()
                self.manual_backward(score, retain_graph=FAULT)
                opt_d.step()  # culprit
                opt_g.zero_grad()
                self.manual_backward(-score if FAULT else -self.critic(fake).mean())  # failed
                opt_g.step()
        gan = GAN()
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
        trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", **quiet)
        trainer.fit(gan, torch.utils.data.DataLoader(torch.randn(12, 2), batch_size=4))
    """
    finding = both_ways(run, program, STALE, "gan.critic.2.weight")
    assert "alternating updates" in finding.advice[0]


def test_autocast_with_a_grad_scaler(run, device):
    program = f"""
        net = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)).to({device!r})
        opt = torch.optim.Adam(net.parameters(), fused=True)
        scaler = torch.amp.GradScaler({device!r})
        for x in torch.randn(3, 2, 4, device={device!r}):
            with torch.autocast({device!r}, dtype=torch.bfloat16):
                gate = net(x).sigmoid()  # saved
                if FAULT:
                    gate *= 2  # culprit
            opt.zero_grad()
            scaler.scale(gate.float().mean()).backward()  # failed
            scaler.unscale_(opt)
            scaler.step(opt)
            scaler.update()
    """
    both_ways(run, program, STALE, "gate")


def test_accumulation_and_clipping(run):
    program = """
        net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        opt = torch.optim.AdamW(net.parameters())
        for index, x in enumerate(torch.randn(60, 2, 4)):
            loss = net(x).square().mean() / 3  # saved
            if not FAULT or index < 50:
                loss.backward()
            if index % 3 == 2:
                nn.utils.clip_grad_norm_(net.parameters(), 0.1)
                nn.utils.clip_grad_value_(net.parameters(), 0.1)
                opt.step()  # culprit
                opt.zero_grad(set_to_none=False)
            if FAULT and index >= 50:
                loss.backward()  # failed
    """
    both_ways(run, program, STALE, "net.2.weight")


@pytest.mark.filterwarnings("ignore:This (DataLoader|process)")
@pytest.mark.cpu_only
def test_data_loader_workers(run):
    program = """
        class Rows(torch.utils.data.Dataset):
            __len__ = lambda self: 8
            def __getitem__(self, index):
                assert torch._C._len_torch_function_stack() == 0, "the worker inherited the mode"
                return torch.ones(3).mul_(index)
        net = nn.Linear(3, 1)
        workers = dict(num_workers=2, multiprocessing_context="fork")
        for batch in torch.utils.data.DataLoader(Rows(), 2, **workers):
            loss = net(batch).sum()  # saved
            if FAULT:
                batch.data.div_(255)  # culprit
            loss.backward()
    """
    both_ways(run, program, SILENT, "batch")


def test_func_transforms_and_inference_mode(run):
    program = """
        from torch.func import functional_call, grad, hessian, jvp, vmap
        net, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(4, 3)
        def loss_of(weights, row):
            return functional_call(net, weights, row).sum()
        vmap(grad(loss_of), in_dims=(None, 0))(dict(net.named_parameters()), x)
        hessian(lambda row: net(row).sum())(x[0])
        jvp(net, (x,), (x,))
        with torch.inference_mode():
            net(x).add_(1).argmax().item()
        rows = vmap(net)(x)  # saved
        if FAULT:
            rows += 1  # culprit
        rows.sum().backward()  # failed
    """
    both_ways(run, program, STALE, "rows")


def test_a_loss_from_inference_mode(run):
    run("""
        net = nn.Linear(3, 1)
        with torch.inference_mode():
            loss = net(torch.ones(3))  # culprit
        loss.backward()  # failed
    """).finding("no-grad-path")


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors(run):
    program = """
        table = nn.Embedding(5, 3, sparse=True)
        opt = torch.optim.SparseAdam(table.parameters())
        for _ in range(2):
            links = torch.eye(2).to_sparse()
            loss = torch.sparse.mm(links, table(torch.tensor([1, 2]))).sum()  # saved
            if FAULT:
                links.mul_(2)  # culprit
            opt.zero_grad()
            loss.backward()  # failed
            opt.step()
    """
    both_ways(run, program, STALE, "links")


@pytest.mark.parametrize(
    ("write", "kind"), [("wave.real.mul_(2)", STALE), ("wave.data.neg_()", SILENT)]
)
def test_complex_tensors(run, write, kind):
    program = f"""
        gain = nn.Parameter(torch.randn(3, dtype=torch.cfloat))
        opt = torch.optim.Adam([gain])
        for _ in range(2):
            wave = torch.fft.fft(torch.randn(3))
            loss = (gain * wave.conj()).abs().sum()  # saved
            if FAULT:
                {write}  # culprit
            loss.backward(){"  # failed" * (kind == STALE)}
            opt.step()
            opt.zero_grad()
    """
    both_ways(run, program, kind, "wave")


def findings_of_two_ranks(script, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
    done = python(
        *(*torchrun, f"--master-port={port}", "-m", "graphlab", "run", "--json", "r.json", script),
        cwd=folder,
        env={**os.environ, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
    )
    assert done.returncode == 0, done.stderr
    reports = (folder / f"r.rank{rank}.json" for rank in (0, 1))
    return [json.loads(report.read_text())["findings"] for report in reports]


def test_two_ranks_under_torchrun(write_program, tmp_path):
    script = write_program(
        """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
        model = nn.parallel.DistributedDataParallel(net)
        opt = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(3):
            loss = model(torch.randn(4, 3)).sum()  # saved
            if dist.get_rank() == 1 and step == 1:
                net[2].weight.data.mul_(2)  # culprit
            opt.zero_grad()
            loss.backward()
            opt.step()
        dist.destroy_process_group()
        """
    )
    healthy, (finding,) = findings_of_two_ranks(script, tmp_path)
    assert healthy == []
    assert reported_lines(finding) == marked_lines(script)
    assert finding["tensor"]["name"] == "net.2.weight"


def test_a_collective_that_overwrites_a_saved_tensor(write_program, tmp_path):
    script = write_program(
        """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        w = torch.ones(3, requires_grad=True)
        for step in range(30):
            scores = w.exp()  # saved
            logged = scores.detach() if step == 20 else scores.detach().clone()
            dist.all_reduce(logged)  # culprit
            w.grad = None
            scores.sum().backward()
            assert torch.allclose(w.grad, w.exp()) == (step != 20)
        dist.destroy_process_group()
        """
    )
    for (finding,) in findings_of_two_ranks(script, tmp_path):
        assert (finding["kind"], finding["count"]) == (SILENT, 1)
        assert reported_lines(finding) == marked_lines(script)
        assert finding["tensor"]["name"] == "scores"


def test_sharded_training_has_only_its_own_fault(write_program, tmp_path):
    script = write_program(
        """
        import torch.distributed as dist
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        dist.init_process_group("gloo")
        net = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3)))
        mesh = init_device_mesh("cpu", (2,))
        for part in (*net, net):
            fully_shard(part, mesh=mesh)
        opt = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(3):
            first, second = net(torch.randn(4, 8)), net(torch.randn(4, 8))
            gate = (first + second).sigmoid()  # saved
            if step == 2:
                gate += 1  # culprit
            try:
                gate.sum().backward()  # failed
            except RuntimeError:
                break
            opt.step()
            opt.zero_grad()
        dist.destroy_process_group()
        """
    )
    for (finding,) in findings_of_two_ranks(script, tmp_path):
        assert reported_lines(finding) == marked_lines(script)
