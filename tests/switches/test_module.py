"""The Python module by itself: what each switch changes, and what a run notes."""

from typing import Any

from conftest import Job

Events = list[dict[str, Any]]


def of_kind(events: Events, kind: str) -> Events:
    return [event for event in events if event["event"] == kind]


def without_effect(events: Events) -> dict[str, str]:
    return {event["switch"]: event["why_none"] for event in of_kind(events, "effect") if event["why_none"]}


def edits(events: Events) -> set[tuple[int, str]]:
    return {(edit["line"], edit["change"]) for edit in of_kind(events, "edit") if edit["file"].endswith("train.py")}


def values(events: Events, quantity: str) -> list[Any]:
    found = [event["tensors"] for event in of_kind(events, "values") if event["quantity"] == quantity]
    assert found
    return found


def test_switches_reach_the_program_and_name_their_edits(job: Job) -> None:
    job.write("""
        import gc
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch.optim.AdamW([torch.zeros(1)])
        net = nn.Conv2d(3, 4, 3)
        optimizer = torch.optim.AdamW(net.parameters(), foreach=True)
        class Own(torch.optim.Optimizer):
            def __init__(self, parameters, foreach=None): super().__init__(parameters, {"foreach": foreach})
            def step(self): pass
        own = Own([torch.zeros(1)])
        for _ in range(100):
            output = net(torch.randn(2, 3, 8, 8))
            torch.distributions.Normal(output, -1.0).mean.sum().backward()
            torch.cuda.empty_cache()
            print(torch.get_float32_matmul_precision(), torch.backends.cudnn.benchmark, output.stride(1),
                  optimizer.defaults["fused"], own.defaults["foreach"], gc.get_freeze_count() > 0)
            optimizer.step(); own.step()
    """)
    switches = "tf32 no-cudnn-benchmark channels-last fused foreach gc-freeze no-validate-args no-empty-cache".split()
    events = job.run_module(*switches)
    assert job.stdout.splitlines() == ["high False 1 True True True"] * 8
    assert len(of_kind(events, "effect")) == len(switches) and not without_effect(events)
    assert edits(events) == {
        (job.line("allow_tf32"), "torch.backends.cuda.matmul.allow_tf32 = True"),
        (job.line("benchmark = True"), "torch.backends.cudnn.benchmark = False"),
        (job.line("foreach=True"), "AdamW(…, fused=True, foreach=None)"),
        (job.line("own = "), "Own(…, foreach=True)"),
        (job.line("output = "), "once, before this call: net.to(memory_format=torch.channels_last)"),
        (job.line("output = "), "once, before this call: gc.freeze()"),
        (job.line("empty_cache"), "remove the call of empty_cache()"),
    }


def test_a_switch_that_is_undone_or_has_nothing_to_change_says_so(job: Job) -> None:
    job.write("""
        net = nn.Linear(4, 4)
        optimizer = torch.optim.AdamW(net.parameters())
        saved = optimizer.state_dict()
        saved["param_groups"][0]["fused"] = None
        optimizer.load_state_dict(saved)
        torch._C._set_cublas_allow_tf32(False)
        for _ in range(100):
            net(torch.randn(4)).sum().backward()
            optimizer.step()
    """)
    switches = "tf32 fused workers pin-memory persistent-workers channels-last no-cudnn-benchmark".split()
    switches += ["no-validate-args", "no-empty-cache"]
    reasons = without_effect(job.run_module(*switches))
    assert sorted(reasons) == sorted(switches)
    assert reasons["tf32"] == "something turned TF32 off again"
    assert "checkpoint" in reasons["fused"]


AUGMENTED = """
    import random, numpy
    class Augmented(Dataset):
        def __len__(self): return 6
        def __getitem__(self, at): return torch.rand(4) + at + random.random() + numpy.random.rand()
    if __name__ == "__main__":
        torch.multiprocessing.set_start_method(os.environ.get("START", "fork"))
        net = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        seed = (lambda _: random.seed(1)) if "ONE_SEED" in os.environ else None
        loader = DataLoader(Augmented(), 2, shuffle=True, worker_init_fn=seed)
        while True:
            for batch in loader:
                net(batch).sum().backward()
                optimizer.step()
"""


def test_workers_leave_shuffles_augmentations_and_dropout_as_they_were(job: Job) -> None:
    job.write(AUGMENTED)
    plain = job.run_module()
    job.environment["START"] = "spawn"
    switched = job.run_module("workers", "persistent-workers")
    assert not without_effect(switched)
    assert (job.line("loader = "), "DataLoader(…, persistent_workers=True)") in edits(switched)
    for quantity in "batches", "outputs", "losses":
        assert values(switched, quantity) == values(plain, quantity)


def test_workers_with_one_seed_are_not_hidden_by_ours(job: Job) -> None:
    def most_workers_with_one_state() -> int:
        seeds = of_kind(job.run_module("workers"), "worker-seed")
        return max(len({other["worker"] for other in seeds if other["state"] == seed["state"]}) for seed in seeds)

    job.write(AUGMENTED)
    assert most_workers_with_one_state() == 1
    job.environment["ONE_SEED"] = "1"
    assert most_workers_with_one_state() > 1


def test_a_step_that_a_scaler_skips_counts_and_losses_are_unscaled(job: Job) -> None:
    job.write("""
        net, scaler = nn.Linear(1, 1), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.AdamW(net.parameters())
        for step in range(100):
            print(step)
            optimizer.zero_grad()
            scaler.scale(net(torch.ones(1)).sum() * 0 + 3).backward()
            if step % 2:
                net.bias.grad += float("inf")
            scaler.step(optimizer)
            scaler.update()
    """)
    for switches in (), ("fused",):
        assert values(job.run_module(*switches), "losses") == [[[3, 3]]] * 4
        assert job.stdout.split()[-1] == "7"


def test_a_compiled_model_has_its_graph_breaks_named_and_draws_the_same_masks(job: Job) -> None:
    job.write("""
        class Net(nn.Linear):
            def forward(self, x):
                x = nn.functional.dropout(x + 1)
                print(end="")
                return x * self.weight
        net = Net(16, 1)
        optimizer = torch.optim.SGD(net.parameters(), 0.0)
        while True:
            net(torch.ones(16)).sum().backward()
            optimizer.step()
    """)
    plain, compiled = job.run_module(), job.run_module("compile", aligns_random=True)
    (effect,) = of_kind(compiled, "effect")
    assert (effect["why_none"], effect["remark"]) == (None, f"1 graph break at train.py:{job.line('print')}")
    assert of_kind(plain, "draws-random") and values(compiled, "outputs") == values(plain, "outputs")


def test_inference_stops_even_if_the_program_catches_everything(job: Job) -> None:
    job.write("""
        import copy, pickle
        net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        while True:
            try:
                nn.ReLU()(net(torch.ones(4)))
            except BaseException:
                print(len(pickle.loads(pickle.dumps(copy.deepcopy(net)))), flush=True)
    """)
    steps = of_kind(job.run_module(), "step")
    assert [step["number"] for step in steps] == list(range(1, 10)) and not steps[0]["is_of_optimizer"]
    assert job.stdout == "2\n"


def test_the_users_own_sitecustomize_still_runs(job: Job) -> None:
    (job.folder / "own").mkdir()
    (job.folder / "own/sitecustomize.py").write_text("GREETING = 'hello'")
    job.environment["PYTHONPATH"] = str(job.folder / "own")
    job.write("import sitecustomize; print(sitecustomize.GREETING)")
    assert of_kind(job.run_module(), "loaded") and job.stdout == "hello\n"
